import os
import shutil
from collections import Counter

import pytest

from flowerbed.data import listing, scan_cache
from flowerbed.data.partition.assignment import make_partition
from flowerbed.errors import InputError
from flowerbed.experiment.settings import PartitionSettings
from flowerbed.files import user_cache
from flowerbed.tasks.audio import clips
from flowerbed.tasks.speech.emotions import EMOTIONS
from tests.support.clips import hum, no_progress, speech_task, write_clip, write_clips
from tests.support.needs import real_data

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 70000\n"


def scan(root, **options):
    return speech_task(**options).scan(root, no_progress)


def listed(catalogue):
    return {record.path: (record.label, record.group) for record in catalogue.records}


def problems(catalogue):
    """By file, without those of the folder as a whole."""
    return {p.path: p.description for p in catalogue.problems if p.path != catalogue.root.name}


def test_a_checkout_gives_each_clip_once_in_its_best_format(tmp_path):
    write_clips(
        tmp_path,
        *("AudioWAV/1001_DFA_ANG_XX.wav", "AudioMP3/1001_DFA_ANG_XX.mp3"),
        *("AudioWAV/1040_ITH_SAD_X.wav", "AudioMP3/1040_ITH_SAD_XX.mp3"),
        *("AudioMP3/1002_ieo_hap_hi.MP3", "AudioWAV/1001_DFA_DIS_XX.wav"),
    )
    (tmp_path / "VideoFlash").mkdir()
    (tmp_path / "VideoFlash/1001_DFA_ANG_XX.flv").write_text(POINTER)
    for name in (
        *("VideoDemographics.csv", "SentenceFilenames.csv", "finishedEmoResponses.csv"),
        *("tabulatedVotes.csv", "summaryTable.csv", "readTabulatedVotes.R", "my_labels.csv"),
    ):
        (tmp_path / name).write_text("a,b\n")
    catalogue = scan(tmp_path)
    assert listed(catalogue) == {
        "AudioWAV/1001_DFA_ANG_XX.wav": (0, "1001"),
        "AudioMP3/1002_ieo_hap_hi.MP3": (1, "1002"),
        "AudioWAV/1040_ITH_SAD_X.wav": (3, "1040"),
    }
    assert list(problems(catalogue)) == ["my_labels.csv"]
    assert "1 record outside task.classes (disgusted)" in catalogue.problems[-2].description


def test_a_pattern_can_ignore_split_folders_as_release_0_1_0_did(tmp_path):
    expected = {"train/angry/a.wav": (0, None), "test/zoe/sad/a.wav": (3, "zoe")}
    write_clips(tmp_path, *expected)
    assert [record.path for record in scan(tmp_path).test_records] == ["test/zoe/sad/a.wav"]
    catalogue = scan(tmp_path, pattern="(?P<split>)")
    assert (listed(catalogue), catalogue.test_records) == (expected, ())


def test_class_folders_give_labels_and_other_folders_speakers(tmp_path):
    expected = {
        "Anger/a b.wav": (0, None),
        "train/HAP/a b.flac": (1, None),
        "Zoë/neutral/a.ogg": (2, "Zoë"),
        "sad/train/Zoë/a.wav": (3, "Zoë"),
    }
    write_clips(tmp_path, *expected, "Anger/a b.mp3")
    assert listed(scan(tmp_path)) == expected


def test_system_litter_is_passed_over_in_silence(tmp_path):
    write_clips(tmp_path, "sad/a.wav", "happy/a.wav", "__MACOSX/sad/b.wav", ".Trash/sad/c.wav")
    for name in ("._a.wav", ".DS_Store", "Thumbs.db", "README.txt"):
        (tmp_path / "sad" / name).write_bytes(b"\0\5\26\7")
    (tmp_path / "sad/loop").symlink_to(tmp_path)
    catalogue = scan(tmp_path, classes=["happy", "sad"])
    assert (list(listed(catalogue)), catalogue.problems) == (["happy/a.wav", "sad/a.wav"], ())


def test_each_file_left_out_is_named_with_the_cause(tmp_path):
    write_clips(
        tmp_path, "sad/good.wav", "misc/a.wav", "sad/1001_DFA_ANG_XX.wav", "sad/\x1b[2J.wav"
    )
    write_clip(tmp_path / "sad/silent.wav", 0 * hum())
    write_clip(tmp_path / "sad/long.wav", hum(1500, seconds=31, rate=8000), 8000)
    for name, content in {"empty.wav": b"", "page.mp3": b"<html>", "memo.m4a": b"x"}.items():
        (tmp_path / "sad" / name).write_bytes(content)
    (tmp_path / "sad/gone.wav").symlink_to("nowhere")
    os.mkfifo(tmp_path / "sad/pipe.wav")
    catalogue = scan(tmp_path)
    assert set(listed(catalogue)) == {"sad/good.wav", "sad/long.wav"}
    causes = {
        "misc/a.wav": "no emotion",
        "sad/1001_DFA_ANG_XX.wav": "angry and sad",
        "sad/\\x1b[2J.wav": "control characters",
        "sad/silent.wav": "silent",
        "sad/long.wav": "kept",
        "sad/empty.wav": "unreadable",
        "sad/page.mp3": "unreadable",
        "sad/memo.m4a": "unreadable",
        "sad/gone.wav": "unreadable",
        "sad/pipe.wav": "not a regular file",
    }
    assert problems(catalogue).keys() == causes.keys()
    for path, cause in causes.items():
        assert cause in problems(catalogue)[path]


def test_a_recording_counts_once_and_its_record_does_not_depend_on_names(tmp_path):
    wav = write_clip(tmp_path / "sad/a.wav", hum())
    shutil.copy(wav, tmp_path / "sad/a copy.wav")
    write_clip(tmp_path / "sad/b.flac", clips.read_clip(wav).samples)
    before = scan(tmp_path)
    assert len(before.records) == 1
    assert ["duplicates" in text for text in problems(before).values()] == [True, True]
    (tmp_path / "sad/b.flac").rename(tmp_path / "sad/0.flac")
    assert [record.digest for record in scan(tmp_path).records] == [before.records[0].digest]


@pytest.mark.parametrize("classes", [["sad", "happy"], ["sad", "happy", "fear"]])
def test_a_recording_under_two_emotions_is_left_out_whatever_the_classes(tmp_path, classes):
    write_clips(tmp_path, "happy/good.wav")
    write_clip(tmp_path / "sad/a.wav", hum())
    write_clip(tmp_path / "fear/b.wav", hum())
    catalogue = scan(tmp_path, classes=classes)
    assert list(listed(catalogue)) == ["happy/good.wav"]
    assert "fear/b.wav under another label" in problems(catalogue)["sad/a.wav"]


def test_an_lfs_pointer_stops_the_scan_unless_another_copy_was_fetched(tmp_path):
    write_clips(tmp_path, "AudioWAV/1001_DFA_SAD_XX.wav")
    (tmp_path / "AudioWAV/1001_DFA_ANG_XX.wav").write_text(POINTER)
    with pytest.raises(InputError, match=r"ANG_XX.wav is a Git LFS pointer.*git lfs pull"):
        scan(tmp_path)
    write_clips(tmp_path, "AudioMP3/1001_DFA_ANG_XX.mp3")
    assert "AudioMP3/1001_DFA_ANG_XX.mp3" in listed(scan(tmp_path))


@pytest.mark.parametrize(
    ("files", "message"),
    [([], "holds no WAV"), (["a.wav"], "class folders"), (["fear/a.wav"], "Set task.classes")],
)
def test_a_folder_with_nothing_to_learn_from_says_why(tmp_path, files, message):
    write_clips(tmp_path, *files)
    with pytest.raises(InputError, match=message):
        scan(tmp_path)


def test_a_wrong_or_endless_folder_is_refused(tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"does not exist\. Give the file or folder"):
        scan(tmp_path / "absent")
    write_clips(tmp_path, "sad/a.wav", "sad/b.wav")
    with pytest.raises(InputError, match="is not a folder"):
        scan(tmp_path / "sad/a.wav")
    monkeypatch.setattr(listing, "MAX_ENTRIES", 2)
    with pytest.raises(InputError, match="own folder"):
        scan(tmp_path)


def test_a_second_scan_decodes_only_what_changed(tmp_path, monkeypatch):
    monkeypatch.setattr(scan_cache, "SETTLING_SECONDS", 0)
    write_clips(tmp_path, "sad/a.wav", "sad/b.wav")
    first = scan(tmp_path)
    decoded, read_clip = [], clips.read_clip
    monkeypatch.setattr(clips, "read_clip", lambda f: decoded.append(f.name) or read_clip(f))
    assert (scan(tmp_path), decoded) == (first, [])

    file = tmp_path / "sad/b.wav"
    old = file.stat()
    while file.stat().st_ctime_ns == old.st_ctime_ns:  # the same size and mtime, as `cp -p` gives
        os.utime(write_clip(file, hum(400)), ns=(old.st_atime_ns, old.st_mtime_ns))
    assert scan(tmp_path).records[1].digest != first.records[1].digest
    assert decoded == ["b.wav"]


def test_a_damaged_or_unwritable_memo_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(scan_cache, "SETTLING_SECONDS", 0)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    write_clips(tmp_path, "sad/a.wav")
    first = scan(tmp_path)
    (memo,) = (user_cache() / "scans").iterdir()
    memo.write_bytes(memo.read_bytes()[:40])
    assert scan(tmp_path) == first
    monkeypatch.setenv("XDG_CACHE_HOME", str(memo))
    assert scan(tmp_path) == first


def test_crema_d_originals_with_their_oddities():
    catalogue = scan(real_data("crema-d-originals"), classes=list(EMOTIONS))
    assert set(problems(catalogue)) == {
        f"AudioWAV/{name}_XX.wav" for name in ("1006_TIE_HAP", "1006_TIE_NEU", "1076_MTI_SAD")
    }
    assert len(catalogue.records) == 37
    assert listed(catalogue)["AudioWAV/1040_ITH_SAD_X.wav"] == (5, "1040")
    with pytest.raises(InputError, match="git lfs pull"):
        scan(real_data("crema-d-lfs-pointers"))


def test_all_of_crema_d_is_dealt_to_five_devices():
    catalogue = scan(real_data("crema-d"))
    assert Counter(r.label for r in catalogue.records) == {0: 1271, 1: 1270, 2: 1086, 3: 1270}
    assert len({record.group for record in catalogue.records}) == 91
    shards = make_partition(catalogue, 5, PartitionSettings(), seed=1).shards
    assert {(len(shard.train), len(shard.test)) for shard in shards} == {(784, 196), (783, 196)}
