import pytest


@pytest.fixture
def compiled(monkeypatch):
    """The loops that are compiled during a test."""
    native_engine = pytest.importorskip("layerkit.engines.native_engine")
    loops, compile_loop = [], native_engine.executable_for
    monkeypatch.setattr(
        native_engine, "executable_for", lambda loop: loops.append(loop) or compile_loop(loop)
    )
    return loops
