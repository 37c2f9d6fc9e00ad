"""Spreads `fixbay run` over a Ray cluster, and gathers the results in one folder.

usage: python ray_run.py [--cpus N] OUT TASKS RUN_OPTION...

A repository's tasks go to one worker together, so that its clone, modules and image layers are
fetched on one node only. A lost worker's repository is tried again, and goes on where it stopped
if it lands on the same node. The same command again plays only what has no verdict yet. Then
`fixbay report OUT` joins the parts.

Every node needs `fixbay` on its PATH, and the model's key in its environment.
"""

from __future__ import annotations

import argparse
import hashlib
import io
import json
import shutil
import subprocess
import sys
import tarfile
import uuid
from collections import defaultdict
from pathlib import Path

import ray

MAX_RETRIES = 5

# These choose tasks, which is done once, here.
FILTERS = ("--task", "--level", "--status")


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def pack(folder: Path) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        if folder.exists():
            archive.add(folder, ".")
    return packed.getvalue()


def unpack(packed: bytes, folder: Path) -> None:
    """Replaces the folder. A crash leaves the old one or the new one, whole."""
    draft, old = (folder.parent / ".drafts" / f"{folder.name}.{end}" for end in ("new", "old"))
    for leftover in (draft, old):
        shutil.rmtree(leftover, ignore_errors=True)
    draft.mkdir(parents=True)
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        archive.extractall(draft, filter="tar")
    if folder.exists():
        folder.rename(old)
    draft.rename(folder)
    shutil.rmtree(old, ignore_errors=True)


def play(
    part: str, tasks: str | bytes, options: list[str], earlier: bytes
) -> tuple[int, str, bytes]:
    """Runs on a worker. Returns fixbay's exit status, its last words, and the run's folder."""
    home = Path.home() / ".cache" / "fixbay-ray" / part
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (home / "out").exists():
        unpack(earlier, home / "out")
    if isinstance(tasks, bytes):
        (home / "tasks").write_bytes(tasks)
        tasks = str(home / "tasks")
    command = ["fixbay", "run", tasks, "--out", str(home / "out"), *options]
    done = subprocess.run(
        command, capture_output=True, encoding="utf-8", errors="replace", check=False
    )
    if done.returncode < 0:
        raise ChildProcessError(f"fixbay was killed by signal {-done.returncode}")
    return done.returncode, done.stderr.strip().rpartition("\n")[2], pack(home / "out")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--cpus", type=int, default=2, help="for each worker, and its --jobs")
    parser.add_argument("out", type=Path)
    parser.add_argument("tasks")
    parser.add_argument("options", nargs=argparse.REMAINDER)
    given = parser.parse_args()
    splitter = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in (*FILTERS, "--jobs"):
        splitter.add_argument(name, action="append", default=[])
    chosen, options = splitter.parse_known_args(given.options)
    filters = [f"{name}={value}" for name in FILTERS for value in getattr(chosen, name[2:])]
    options.append(f"--jobs={(chosen.jobs or [given.cpus])[-1]}")

    listing = subprocess.run(
        ["fixbay", "tasks", given.tasks, "--json", *filters], stdout=subprocess.PIPE, check=False
    )
    if listing.returncode:
        return listing.returncode
    by_repository: dict[str, list[str]] = defaultdict(list)
    for row in map(json.loads, listing.stdout.splitlines()):
        by_repository[row["repo"] or row["task"]].append(f"--task={row['task']}")

    given.out.mkdir(parents=True, exist_ok=True)
    # Tells this run's folders on the nodes from those of any other.
    mark = given.out / "id"
    if not mark.exists():
        mark.write_text(uuid.uuid4().hex)
    if not ray.is_initialized():
        ray.init()
    tasks = (
        given.tasks if given.tasks.startswith("hf:") else ray.put(Path(given.tasks).read_bytes())
    )
    remote = ray.remote(play).options(
        num_cpus=given.cpus, max_retries=MAX_RETRIES, retry_exceptions=[ChildProcessError]
    )
    pending = {}
    for repository, ids in sorted(by_repository.items(), key=lambda item: -len(item[1])):
        folder = given.out / digest(repository.encode())
        # A node's own copy is of use only if it grew from the results that are here now.
        results = folder / "results.jsonl"
        start = digest(results.read_bytes() if results.exists() else b"")
        part = f"{mark.read_text()}/{folder.name}-{start}"
        pending[remote.remote(part, tasks, options + ids, pack(folder))] = (repository, folder)

    worst = 0
    while pending:
        [finished], _ = ray.wait(list(pending))
        repository, folder = pending.pop(finished)
        try:
            result: tuple[int, str, bytes] = ray.get(finished)
        except ray.exceptions.RayError as error:
            status, last_words = 1, str(error)
        else:
            status, last_words, packed = result
            unpack(packed, folder)
        print(f"{repository!r}: {repr(last_words) if status else 'done'}", file=sys.stderr)
        worst = max(worst, status)
        # Bad input or a refused key would stop every other part too.
        if status == 2:
            return status
    return max(worst, subprocess.run(["fixbay", "report", str(given.out)], check=False).returncode)


if __name__ == "__main__":
    sys.exit(main())
