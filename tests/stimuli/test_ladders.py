import pytest

from latent_probes import ProbeError
from latent_probes.stimuli.changes import KINDS
from latent_probes.stimuli.ladders import Ladder, parse_ladders


def test_every_change_with_a_level_has_a_ladder_within_its_limits():
    ladders = parse_ladders(["all"])
    assert [ladder.name for ladder in ladders] == [name for name, kind in KINDS.items() if kind.limits]
    for ladder in ladders:
        assert ladder.levels == ladder.scale.levels
        assert parse_ladders([f"{ladder.name}={','.join(map(str, ladder.levels))}"]) == [ladder]


def test_own_levels_are_put_in_order_from_mild_to_harsh():
    blur, dark, shrink = parse_ladders(["Shrink=24, 96,48,48,dark", "blur=.04,1e-2"])
    assert (blur, shrink) == (Ladder("blur", (0.01, 0.04)), Ladder("shrink", (96, 48, 24)))
    assert dark.levels == dark.scale.levels
    assert parse_ladders(["all,blur=0.01,0.04"])[0] == blur


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("shrunk", "Did you mean 'shrink'"),
        ("flip", "has no level"),
        ("blur=0.01,6", "above 0 and up to 0.5"),
        ("blur=0.01,-1", "above 0"),
        ("blur=0.01:0.02", "blur=0.005,0.01,"),
        ("blur=", "give a number"),
        ("blur,0.01", "shrink=96,48,24"),
        ("shrink=0,8", "above 1"),
        ("blur=0.01", "2 to 16 different levels"),
        ("jpeg=" + ",".join(map(str, range(1, 18))), "not 17"),
        ("blur,blur=0.01,0.02", "two ladders"),
        ("all=1,2", "takes no levels"),
    ],
)
def test_a_bad_ladder_is_refused(text, phrase):
    with pytest.raises(ProbeError, match=phrase):
        parse_ladders([text])
