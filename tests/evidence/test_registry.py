"""Receipts, and the registry."""

import io
import json
import tarfile
from pathlib import Path

import msgspec
import pytest

from provolve.evidence import receipts


@pytest.fixture
def issued(home):
    for number in range(4):
        receipts.issue(home.project, "check", cost_usd=number / 3)
    return sorted(home.folder.glob(".provolve/receipts/0*.json"))


@pytest.mark.parametrize("index", [0, 2, 3])
def test_a_removed_receipt_is_found_even_after_more_are_written(home, issued, index):
    assert len(home.json("receipts")) == 4
    issued[index].unlink()
    assert f"Receipt {index + 1} was removed" in home("receipts", code=1).stderr
    receipts.issue(home.project, "check")
    assert f"Receipt {index + 1} was removed" in home("receipts", code=1).stderr


@pytest.mark.parametrize("index", [1, 3])
def test_an_altered_receipt_is_found_even_with_a_new_hash(home, issued, index):
    issued[index].write_text(issued[index].read_text().replace("check", "apply"))
    assert f"Receipt {index + 1} was altered" in home("receipts", code=1).stderr
    altered = msgspec.json.decode(issued[index].read_bytes(), type=receipts.Receipt)
    issued[index].write_bytes(msgspec.json.encode(altered.hashed()))
    assert f"Receipt {index + 1} was replaced" in home("receipts", code=1).stderr


def test_a_crash_breaks_no_chain_and_a_noted_hash_exposes_a_rewrite(home, issued):
    noted = json.loads(issued[3].read_text())["hash"]
    issued[0].with_name("head.json").write_bytes(issued[2].read_bytes())
    receipts.issue(home.project, "check")
    assert len(home.json("receipts", "--holds", noted)) == 5
    for path in home.folder.glob(".provolve/receipts/*.json"):
        path.unlink()
    home("receipts", "--holds", noted, code=1)
    for short in ("", noted[:3]):  # the first is what a script with an unset variable gives
        home("receipts", "--holds", short, code=2)


def test_publish_is_reproducible_and_unpacks_what_was_measured(home, tmp_path):
    run = home.run()
    owner = home.json("identity", "--out", tmp_path / "keys")["owner"]
    entry = home.json("publish", "--identity", tmp_path / "keys", "--name", "../A b")["entry"]
    home("publish", "--name", "../A b")
    home("publish", "--name", "../A b", "--registry", tmp_path / "other")
    archives = [home.folder / ".provolve/registry", tmp_path / "other"]
    assert len({(place / entry / "harness.tar").read_bytes() for place in archives}) == 1

    [row] = home.json("registry", "verify", "--owner", owner)
    assert (row["entry"], row["verdict"], row["pinned"]) == (entry, "improved", True)
    assert entry.startswith("A-b-") and entry in home("registry").stdout
    home("registry", "verify", "--registry", tmp_path / "other", "--owner", owner, code=1)
    home("registry", "unpack", entry, "--out", out := tmp_path / "out")
    files = sorted(str(path.relative_to(out)) for path in out.rglob("*") if path.is_file())
    assert files == ["examples.jsonl", "prompts/system.md"]
    assert (out / files[0]).read_text().strip() == home.git("show", f"provolve/{run}:{files[0]}")
    assert "not an empty" in home("registry", "unpack", entry, "--out", out, code=2).stderr
    home("registry", "unpack", "../x", "--out", tmp_path / "new", code=2)
    assert [receipt["action"] for receipt in home.json("receipts")] == ["publish"] * 3


def test_publishing_again_mends_an_entry_and_loses_no_signature(home, tmp_path, monkeypatch):
    home.run()
    owner = home.json("identity", "--out", tmp_path / "keys")["owner"]
    entry = Path(home.json("publish", "--identity", tmp_path / "keys")["path"])
    (entry / "harness.tar").write_bytes(b"cut short")
    monkeypatch.setenv("PROVOLVE_SIGNING_KEY", "a shared key")
    home("publish")
    findings = " ".join(home.json("registry", "verify", entry.name, "--owner", owner)["findings"])
    assert "delegate" in findings and "HMAC" in findings

    (huge := entry.with_name(f"huge-{'0' * 12}")).mkdir()
    for name in ("harness.tar", "cert.json"):
        with (huge / name).open("wb") as file:
            file.truncate(65 << 20)
    assert [row["ok"] for row in home.json("registry")] == [False, True]
    home("registry", "--owner", "did:key:typo", code=2)


def test_an_altered_or_unsafe_archive_unpacks_nothing(home, tmp_path):
    home.run()
    entry = home.json("publish")["entry"]
    archive = home.folder / ".provolve/registry" / entry / "harness.tar"

    def refusal():
        home("registry", "verify", code=1)
        said = home("registry", "unpack", entry, "--out", tmp_path / "a/b", code=1).stderr
        assert not (tmp_path / "a").exists()
        return said

    original = archive.read_bytes()
    archive.write_bytes(original.replace(b"Route it.", b"Ruin it!!"))
    assert "not the harness" in refusal()
    archive.write_bytes(original[:600])
    assert "damaged" in refusal()
    names = ("../up", f"{tmp_path}/a/absolute", ".GIT/hooks/pre-commit", "a/./b", "a\\b")
    members = [tarfile.TarInfo(name) for name in (*names, "link", "device")]
    members[-2].type, members[-1].type = tarfile.SYMTYPE, tarfile.CHRTYPE
    for member in members:
        with tarfile.open(archive, "w") as tar:
            tar.addfile(member, io.BytesIO())
        assert "not safe" in refusal()
