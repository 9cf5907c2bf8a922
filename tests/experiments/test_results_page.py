import iu_xray
import numpy as np
import peak_boxes


def test_the_pages_tables_are_those_of_the_stored_scores():
    page = iu_xray.PAGE.read_text(encoding="utf-8")
    assert "| best " in page and iu_xray.with_tables(page, {}) == page


def test_a_peak_counts_in_its_own_box_and_other_patients_peaks_are_the_control():
    boxes, peaks = np.array([[0, 0, 0.5, 0.5], [0.5, 0.5, 1, 1]]), np.array([[0.2, 0.2], [0.3, 0.3], [0.9, 0.1]])
    found = peak_boxes.outcomes(boxes, np.array([0, 2]), peaks, np.array(["a", "b", "c"]))
    assert found.tolist() == [[1, 0.5, 0.25, 1], [0, 0, 0.25, 0]]
