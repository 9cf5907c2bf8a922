import threading

import jax

from cmas_jax.pipeline.section_stage import SectionStages
from tests.jobs import train


def test_what_is_compiled_ahead_is_what_the_stages_run(tmp_path, monkeypatch):
    compiled, train_stages, compile_stages = [], SectionStages.train, SectionStages.compile
    done = {section: threading.Event() for section in ("findings", "impression")}

    def note(event, *_, fun_name, **__):
        if event.endswith("backend_compile_duration") and threading.current_thread() is threading.main_thread():
            compiled.append(fun_name)

    def ahead(stages):
        try:
            compile_stages(stages)
        finally:
            done[stages.section].set()

    def once_compiled(stages):
        done[stages.section].wait()
        jax.monitoring.register_event_time_span_listener(note)
        try:
            train_stages(stages)
        finally:
            jax.monitoring.unregister_event_time_span_listener(note)

    monkeypatch.setattr(SectionStages, "compile", ahead)
    monkeypatch.setattr(SectionStages, "train", once_compiled)
    assert train(tmp_path / "run") == 0
    assert set(compiled) == {"jit(prepared)"}
