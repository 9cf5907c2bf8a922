"""The sentences here are made up, and model-labelled. A term that ends in ? is uncertain."""

import pytest

from cmas_jax.text.labeller import Labeller
from cmas_jax.text.lexicon import Lexicon
from tests.text.term_examples import EXAMPLES

ENGLISH = {
    "The heart is mildly enlarged.": "cardiomegaly",
    "The heart is not enlarged.": "",
    "Normal heart size with a large hiatal hernia.": "hernia",
    "Normal heart size and enlarged pulmonary arteries.": "hilar_enlargement",
    "No focal consolidation, large effusion, or pneumothorax.": "",
    "No consolidation, large effusion, pneumothorax.": "",
    "No pneumothorax, small left effusion.": "effusion",
    "No pneumothorax but a small effusion.": "effusion",
    "No pneumothorax; effusion persists.": "effusion",
    "There is no edema and the heart is enlarged.": "cardiomegaly",
    "Cardiomegaly without edema.": "cardiomegaly",
    "Lungs are free of infiltrate.": "",
    "No change in the left effusion.": "effusion",
    "No significant interval change in cardiomegaly.": "cardiomegaly",
    "No acute changes of pneumonia or edema.": "",
    "The effusion has resolved.": "",
    "The effusion has partially resolved.": "effusion",
    "The effusion has not resolved.": "effusion",
    "Interval resolution of the pneumothorax.": "",
    "Cardiomegaly with resolved edema.": "cardiomegaly",
    "The heart is enlarged and the effusion has resolved.": "cardiomegaly",
    "Stable cardiomegaly, edema has resolved.": "cardiomegaly",
    "The edema has resolved, with residual atelectasis.": "atelectasis",
    "Effusion, edema and pneumothorax are not seen.": "",
    "The nodule is no longer visible.": "",
    "A nodule, not seen on the prior study.": "nodule",
    "Pneumothorax: none.": "",
    "Effusion: None detected.": "",
    "Effusion – none.": "",
    "Edema: no radiographic evidence": "",
    "Pleural effusion: There is no pleural effusion.": "",
    "Pleural effusion: Small left effusion.": "effusion",
    "Nodule: no new nodule.": "nodule",
    "Effusion: none seen on this supine view.": "",
    "Mass: none; effusion: no; edema: mild": "edema",
    "Chest tube removed, small pneumothorax.": "pneumothorax",
    "The drain should be removed.": "device",
    "After removal of the drain there is a pneumothorax.": "pneumothorax",
    "Following removal of the drain, a pneumothorax is present.": "pneumothorax",
    "Resolution of the edema and new effusion.": "effusion",
    "Lines and tubes: None.": "",
    "Effusion: none on the left, small on the right.": "effusion",
    "Cardiomegaly: no change.": "cardiomegaly",
    "Cardiomegaly: no edema.": "cardiomegaly",
    "Cardiomegaly: yes, effusion: no, edema: mild": "cardiomegaly edema",
    "Effusion: no\nPneumothorax: small": "pneumothorax",
    "Effusion: none Pneumothorax: small": "pneumothorax",
    "Removal of the right basal pigtail catheter with apical pneumothorax.": "pneumothorax",
    "Removal of the drain with no pneumothorax.": "",
    "Removal of the catheter and tube.": "",
    "Removal of the tube and placement of a stent.": "device",
    "Resolution of the edema with trace effusion.": "effusion",
    "Tiny pneumothorax after chest tube removal.": "pneumothorax",
    "Tiny pneumothorax since the drain was removed.": "pneumothorax",
    "No decrease in the effusion.": "effusion",
    "The catheter has been withdrawn.": "",
    "The catheter has been withdrawn by 3 cm.": "device",
    "The catheter was slightly withdrawn.": "device",
    "The catheter was withdrawn and now ends in the SVC.": "device",
    "The chest tube has been removed.": "",
    "Removal of the chest tube with a small pneumothorax.": "pneumothorax",
    "Removal of the chest tube, the catheter remains.": "device",
    "No pneumothorax after pacemaker placement.": "device",
    "No edema despite cardiomegaly.": "cardiomegaly",
    "Hyperinflated without consolidation, consistent with COPD.": "hyperinflation emphysema",
    "Cannot exclude pneumonia.": "pneumonia?",
    "A small effusion is not entirely excluded.": "effusion?",
    "Pneumonia cannot be ruled out.": "pneumonia?",
    "Basal opacity, pneumonia cannot be excluded.": "opacity pneumonia?",
    "Basal opacity may be atelectasis or pneumonia.": "opacity atelectasis? pneumonia?",
    "Atelectasis versus pneumonia.": "atelectasis? pneumonia?",
    "No opacity to suggest pneumonia.": "",
    "Evaluate for fracture.": "",
    "Pericardial effusion.": "pericardial_effusion",
    "Pericardial effusion and pleural effusion.": "pericardial_effusion effusion",
    "Subcutaneous emphysema.": "subcutaneous_emphysema",
    "Calcified right lung granuloma.": "granuloma",
    "A non-calcified nodule beside a massive bulla.": "nodule emphysema",
    "Atherosclerotic calcification of the arch.": "atherosclerosis",
    # Denials that could be read as findings.
    "The film doesn’t show a mass.": "",
    "I can't see any nodule.": "",
    "Today's view failed to reveal the fracture.": "",
    "We have not seen an effusion.": "",
    "An effusion cannot be identified.": "",
    "Hyperinflated w/o edema.": "hyperinflation",
    "Cardiomegaly w/ edema.": "cardiomegaly edema",
    "The basal consolidation has gone.": "",
    "Nil pneumothorax.": "",
    "The clear lungs argue against edema.": "",
    "No Rt. apical pneumothorax.": "",
    "Hx of TB.": "",
    "Pneumothorax (-)": "",
    "Skin folds can simulate a pneumothorax.": "",
    "The ribs could hide a small nodule.": "",
    "A fracture may be missed.": "",
    "The opacity is unlikely to be pneumonia.": "opacity",
    "There was a right effusion last week. It has since cleared.": "",
    "There was a right effusion last week. It has grown.": "effusion",
    "no sign of a 3 . 5 cm mass .": "",
    "Negative for:\n* edema\n* mass\n\nMild scoliosis": "scoliosis",
    "- No signs of:\n  - Edema.\n  - Mass.\n- Scoliosis.": "scoliosis",
    "I do not see:\n1. Edema\n2. A mass": "",
    "No evidence of:\nEdema\nPleural effusion\nThe heart is enlarged.": "cardiomegaly",
    "No change in the following:\n- edema\n- mass": "edema mass",
    "Drains and catheters: normal.": "",
    "Tubes/lines/devices:": "",
    "Lines and tubes: unchanged.": "device",
    # Denials that could reach too far.
    "Little if any improvement in the edema.": "edema",
    "There is no appreciable difference in the nodule.": "nodule",
    "There has been no resolution of the consolidation.": "consolidation",
    "Repeat the film to confirm resolution of the pneumonia.": "pneumonia",
    "The drain has not been removed.": "device",
    "No change or new consolidation.": "",
    "No edema, a hernia is noted.": "hernia",
    "No edema, mass, hernia is noted.": "",
    "No acute, displaced fracture is seen.": "",
    "No mass and mild scoliosis.": "scoliosis",
    "No pneumothorax, the effusion has increased.": "effusion",
    "If symptoms continue, this nodule needs a CT.": "nodule",
    "With a history of smoking, the mass needs a biopsy.": "mass",
    "The left heart border is not seen because of consolidation.": "consolidation",
    "The hilum cannot be evaluated owing to the effusion.": "effusion",
    "The aorta is not distinguishable from the mass.": "mass",
    "No calcification within the nodule.": "nodule",
    "No lung markings at the apex in keeping with pneumothorax.": "pneumothorax",
    "NO EDEMA\nLEFT BASAL ATELECTASIS\nSCOLIOSIS": "atelectasis scoliosis",
    "no edema\nbasal atelectasis": "atelectasis",
    "NO EDEMA OR\nEFFUSION": "",
    "THE LUNGS ARE WELL EXPANDED AND THERE IS NO SIZEABLE\nEFFUSION.": "",
    # Other hospitals' words.
    "PPM and CVC in situ.": "device",
    "R basal atx, no PTX.": "atelectasis",
    "Patchy shadows in the left mid zone, in keeping with infection.": "opacity pneumonia",
    "Upper zone venous diversion and early oedema.": "congestion edema",
    "The hila are of normal density.": "",
    "Bulky right hilum.": "hilar_enlargement",
    "The left C.P. angle is obliterated.": "costophrenic_blunting",
    "Fibrocavitary lesion s/o Koch's.": "scarring tuberculosis?",
    "Left dome is elevated.": "diaphragm_elevation",
    "CTR: 58%.": "cardiomegaly",
    "The cardiothoracic ratio is about 0.55.": "cardiomegaly",
    "The cardiothoracic ratio is 0.47.": "",
    "The cardiothoracic ratio is not more than 0.5.": "",
    "CTR is less than 0.55.": "",
    "Cardiomegally, atalectasis and a pnuemothorax.": "cardiomegaly atelectasis pneumothorax",
    "The heart looks bigger than normal.": "cardiomegaly",
    "Scoliosis leads to an unusual outline.": "scoliosis",
    "The tube ends 4 cm above the carina.": "device",
    "The catheter ends in the right main pulmonary artery.": "device",
    "The drain lies in the right lower lobe.": "device",
    "Air below the left hemidiaphragm is in the stomach.": "",
    "Free air in the mediastinum.": "pneumomediastinum",
    "Possible right basilar opacity, which may be atelectasis or infiltrate.": "opacity? atelectasis? infiltrate?",
}
CHINESE = {
    "胸廓对称，气管居中，两肺纹理清晰，肺内未见异常密度影，心影不大，双侧膈面光滑，肋膈角锐利。": "",
    "两肺未见明显实质性病变，肺门影不大，纵隔无增宽。": "",
    "心影形态、大小未见异常。": "",
    "心影未见明显增大。": "",
    "心影稍增大，主动脉迂曲，主动脉结钙化。": "cardiomegaly aortic_tortuosity calcification",
    "心影大。": "cardiomegaly",
    "心影大小正常。": "",
    "心胸比约0.56。": "cardiomegaly",
    "心胸比约0.48。": "",
    "两肺纹理增多、增粗，未见实变。": "lung_markings",
    "未见气胸，右侧胸腔积液。": "effusion",
    "未见实变、积液及气胸。": "",
    "没有实变，积液或气胸。": "",
    "未见气胸，右下肺不张或实变。": "atelectasis consolidation",
    "未见气胸但有积液。": "effusion",
    "右下肺不张。": "atelectasis",
    "无气胸。": "",
    "无气促。": "",
    "胸腔积液：无": "",
    "胸腔积液：未见胸腔积液。": "",
    "气胸：无，胸腔积液：少量。": "effusion",
    "气胸（-）。": "",
    "双肺无数结节。": "nodule",
    "拔除引流管后右侧少量气胸。": "pneumothorax",
    "引流管拔除后未见气胸。": "",
    "右側肋膜積水，心臟擴大，無氣胸。": "effusion cardiomegaly",
    "兩肺未見實變。": "",
    "心影增大余未见异常。": "cardiomegaly",
    "左侧肋膈角消失。": "costophrenic_blunting",
    "右肺结节较前无明显变化。": "nodule",
    "与前片比较无明显变化的结节。": "nodule",
    "右侧积液已吸收。": "",
    "右侧积液较前吸收。": "effusion",
    "右侧积液未见明显吸收。": "effusion",
    "原左侧气胸本次未见显示。": "",
    "引流管已拔除。": "",
    "右下肺斑片状高密度影，考虑肺炎。": "opacity pneumonia?",
    "不除外结核。": "tuberculosis?",
    "右上肺结核不能排除。": "tuberculosis?",
    "左肺占位待排。": "mass?",
    "肺水肿可能性大。": "edema?",
    "肺水肿可能性不大。": "",
    "心包积液。": "pericardial_effusion",
    "右侧PICC置管，第5肋骨骨折。": "device fracture",
    "主动脉结突出。": "aortic_enlargement",
    "右肺结节病灶。": "nodule",
    "心胸比例约58%。": "cardiomegaly",
    "有肺炎病史，两肺清晰。": "",
    "左上肺野外带见无肺纹理区。": "pneumothorax",
    "纵隔及皮下气肿。": "pneumomediastinum subcutaneous_emphysema",
    "右下肺可能有阴影，不除外肺不张或肺炎。": "opacity? atelectasis? pneumonia?",
}
CASES = [("en", *case) for case in ENGLISH.items()] + [("zh", *case) for case in CHINESE.items()]


@pytest.mark.parametrize(("language", "text", "terms"), CASES, ids=range(len(CASES)))
def test_terms_under_each_policy(labellers, language, text, terms):
    strict = Labeller(labellers[language].lexicon, uncertain="absent")
    assert labellers[language].label(text).terms == set(terms.replace("?", "").split()), text
    assert strict.label(text).terms == {term for term in terms.split() if not term.endswith("?")}, text


@pytest.mark.parametrize("language", EXAMPLES)
def test_every_term_is_read_in_a_typed_sentence(labellers, language):
    labeller, examples = labellers[language], EXAMPLES[language]
    assert tuple(examples) == labeller.lexicon.terms
    assert not [term for term, sentence in examples.items() if term not in labeller.label(sentence).terms]


def test_a_terms_name_asserts_it(labellers):
    labeller = labellers["en"]
    assert not [term for term in labeller.lexicon.terms if term not in labeller.label(term.replace("_", " ")).terms]


@pytest.mark.parametrize("frame", ["No {}.", "There is no {}.", "Chest: no {}.", "Negative {}.", "{} is not seen."])
def test_a_terms_name_can_be_denied_in_the_fewest_words(labellers, frame):
    labeller = labellers["en"]
    assert not [term for term in labeller.lexicon.terms if labeller.label(frame.format(term.replace("_", " "))).terms]


@pytest.mark.parametrize("noun", ["cardiomegaly", "hepatomegaly", "anomaly"])
def test_a_noun_that_ends_like_an_adverb_makes_no_denial_of_what_precedes_it(labellers, noun):
    assert labellers["en"].label(f"Small effusion, no {noun}.").terms == {"effusion"}


def test_a_negation_ends_with_its_sentence(labellers):
    report = labellers["en"].label("1. No mass.Left effusion. 2. Cardiomegaly")
    assert report.terms == {"effusion", "cardiomegaly"}
    assert report.sentences == (
        ("No mass.", False, set()),
        ("Left effusion.", True, {"effusion"}),
        ("Cardiomegaly", True, {"cardiomegaly"}),
    )


@pytest.mark.parametrize(("setting", "terms"), [("", [{"air"}, set()]), ("simplify = true", [{"air"}, {"air"}])])
def test_a_lexicon_joins_the_two_scripts_only_if_it_says_so(setting, terms):
    labeller = Labeller(Lexicon.parse(f"version = 1\nlanguage = 'zh'\n{setting}\nterms.air.patterns = ['氣胸']", ""))
    assert [labeller.label(text).terms for text in ("氣胸", "气胸")] == terms


def test_an_unknown_policy_is_refused(labellers):
    with pytest.raises(ValueError, match="maybe"):
        Labeller(labellers["en"].lexicon, uncertain="maybe")
