"""Check this GPU against the CPU, then measure the targets that need one.

    python -m benchmarks.gpu --pack data/cifar100   # once, where there is a hub
    python -m benchmarks.gpu                        # again and again, until it says that it is done

A run stops after 7 minutes, and the next goes on from there. It needs no hub, DVC or open_clip.
The packed data and results.json are in artifacts/gpu.
"""

import argparse
import json
import os
import signal
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.gpu import checks, cifar, targets
from fewsight.artifacts import Meta, read_json, write_json
from fewsight.errors import FewsightError, plain_errors
from fewsight.machine import describe_device, find_device, tune_process
from tests.synthetic import FROM_PIXELS

_FAULTS = ("error", "disagree")


class _OutOfTime(BaseException):
    """Not an Exception, so that no part takes it for a fault of its own."""


def main(folder: Path, seconds: int, toy: bool, pack: Path | None, only: list[str]) -> None:
    data = folder / "cifar_fs.npz"
    if pack:
        return cifar.pack(pack, data)
    if find_device().type == "cpu" and not toy:
        raise FewsightError("There is no GPU. Pass --toy to try this command on the CPU.")
    os.environ["FEWSIGHT_CACHE_DIR"] = str(folder / "cache")  # with the training checkpoints
    parts: dict[str, Callable[[], Meta]] = {
        "methods": checks.methods,
        "encoders": checks.encoders,
        "trainers": checks.trainers,
        "blip": partial(targets.blip, toy),
        "cose_step": partial(targets.cose_step, toy),
        "baseline_steps": partial(targets.baseline_steps, toy),
        "cose": partial(targets.cose, data, toy),
        "cose_control": partial(targets.cose, data, toy, generations=0),
        "cose_paper": partial(targets.cose, data, toy, "cose-paper"),
        "resnet12": partial(targets.resnet12, data, toy),
    }
    parts |= {name: partial(targets.baseline, name, data, toy) for name in FROM_PIXELS}
    if unknown := set(only) - parts.keys():
        raise FewsightError(f"There is no part {min(unknown)}. Choose among {', '.join(parts)}.")
    parts = {name: parts[name] for name in only or parts}
    file, about = folder / "results.json", {"device": describe_device(), "toy": toy}
    results: Meta = read_json(file) if file.exists() else dict(about)
    if not about.items() <= results.items():
        raise FewsightError(f"{file} is from another device or size. Choose another --folder.")
    signal.signal(signal.SIGALRM, _stop)
    signal.alarm(seconds)
    try:
        for name in (name for name in parts if name not in results or "error" in results[name]):
            results[name] = _tried(parts[name])
            write_json(file, results)
            print(name, json.dumps(results[name]), flush=True)
    except _OutOfTime:
        print(f"Stopped in {name}. Run this again to go on.")
        return None
    finally:
        signal.alarm(0)
    print(f"Done.\n{json.dumps(results)}")
    if failed := [name for name in parts if any(map(results[name].get, _FAULTS))]:
        raise FewsightError(
            f"These failed, or disagree with the CPU: {', '.join(failed)}. See {file}."
        )
    return None


def _tried(part: Callable[[], Meta]) -> Meta:
    """One part's fault must not hide the others' results. The next run tries it again."""
    try:
        return part()
    except Exception:
        return {"error": traceback.format_exc(-3)}


def _stop(*_: object) -> None:
    raise _OutOfTime


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("only", nargs="*", metavar="PART", help="by default, all of them")
    parser.add_argument("--folder", type=Path, default=Path("artifacts/gpu"))
    parser.add_argument("--seconds", type=int, default=420)
    parser.add_argument("--toy", action="store_true", help="a few steps, on made-up pictures")
    parser.add_argument("--pack", type=Path, metavar="CIFAR100")
    tune_process()
    with plain_errors():
        main(**vars(parser.parse_args()))
