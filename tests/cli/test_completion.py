import pytest
from command_line import anygfx


@pytest.mark.parametrize(
    ("line", "offer"),
    [
        *((f"{command} --gpu gfx103", "gfx1031") for command in ("check", "port", "fix", "explain", "run")),
        ("port --donor gfx103", "gfx1030"),
        ("targets gfx90", "gfx90a"),
        ("check --gpu GFX103", "GFX1031"),
        ("verify --device Virtual:GFX11", "Virtual:GFX1100"),
        ("tensile create --architecture gfx103", "gfx1031"),
        ("tensile create --code-object-version V", "V5"),
        ("tune --device virtual:gfx11", "virtual:gfx1100"),
        ("verify --wave 6", "64"),
        ("verify batch", "batch_norm"),
    ],
)
def test_the_shell_is_offered_values(monkeypatch, line, offer):
    monkeypatch.setenv("_ANYGFX_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"anygfx {line}")
    monkeypatch.setenv("COMP_CWORD", str(len(line.split())))
    offers = anygfx().out.split()
    assert offer in offers
    assert all(value.startswith(line.split()[-1]) for value in offers)
