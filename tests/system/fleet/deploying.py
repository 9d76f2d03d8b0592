"""Putting runs' models on the boards, using them there, and going back."""

import pytest

from tests.support.lab import label_on_board, received_bytes
from tests.system.fleet.setting import BOARDS, edited


def assert_labels_as_on_the_laptop(lab, board, run):
    clips = sorted((lab.workspace.parent / "clips").iterdir())[::100]
    found, expected = label_on_board(lab, board, clips), lab.listed("predict", run, *clips)
    assert [each["label"] for each in found] == [each["label"] for each in expected]
    for here, there in zip(expected, found, strict=True):
        assert there["probabilities"] == pytest.approx(here["probabilities"], abs=1e-5)


class Deploying:
    def test_a_model_reaches_every_board_past_an_unreachable_one(self, lab):
        *rows, absent = lab.listed("fleet", "deploy", "first", status=1)
        assert "does not answer" in absent["problem"]
        assert [row["board"] for row in rows] == BOARDS.split(",")
        for row in rows:
            shown = float(row["model"]["privacy"].split()[0])
            assert 0 <= shown - lab.summary("first")["privacy"]["max_epsilon"] < 0.01
            latency = row["latency"]
            assert (
                0 < latency["model_seconds"] < latency["record_seconds"] < latency["load_seconds"]
            )
        assert_labels_as_on_the_laptop(lab, lab.guarded, "first")

    def test_a_board_that_answers_wrongly_keeps_its_model_and_another_switches(self, lab):
        (code,) = lab.guarded.path("/opt/flowerbed/code").glob(
            "*/flowerbed/inference/prediction.py"
        )
        clip, before = min((lab.workspace.parent / "clips").iterdir()), received_bytes(lab.small)
        deploy = ("fleet", "deploy", "whisper", "--limit=small,guarded", "--sample", clip)
        with edited(code, lambda text: text.replace("softmax(0)", "softmax(0).mul(2)")):
            said = lab.flowerbed(*deploy, status=1).stdout
        assert "guarded: failed. The model failed its trial" in said
        assert received_bytes(lab.small) - before < 5e6  # it had the weights from its run
        small, guarded = lab.listed("fleet", "models", "--limit=small,guarded")
        assert (small["model"]["run"], small["previous"]["run"]) == ("whisper", "first")
        assert (guarded["model"]["run"], guarded["previous"]) == ("first", None)
        for board in (lab.small, lab.guarded):
            assert board.run(f"find /opt/flowerbed -name sample{clip.suffix}").stdout == ""
        assert_labels_as_on_the_laptop(lab, lab.small, "whisper")

    def test_a_rollback_needs_an_earlier_model(self, lab):
        back = ("fleet", "deploy", "--rollback", "--limit=small,guarded")
        small, guarded = lab.listed(*back, status=1)
        assert (small["model"]["run"], small["previous"]) == ("first", None)
        assert "no earlier model" in guarded["problem"]
