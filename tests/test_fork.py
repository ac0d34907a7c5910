"""A forked child predicts as its parent does."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
import faulthandler, multiprocessing, os, sys, threading
import numpy as np, torch
from fewsight import FewShotClassifier
from fewsight.data.imaging import memory
from fewsight.encoders import loading, runtime
from fewsight.progress import ProgressBar

runtime.SMALL_BYTES = 0 if sys.argv[1] == "openvino" else 10**12
torch.set_num_threads(2)

def create_frames(seed, count):
    return list(np.random.default_rng(seed).integers(0, 256, (count, 32, 32, 3), np.uint8))

def predict_frames(seed):
    faulthandler.dump_traceback_later(300, exit=True)  # a hung child must not outlive the test
    torch.ones(10**6).exp().sum()  # on OpenMP's threads, which tiny models would not reach
    found = [classifier.predict_proba(create_frames(seed + n, n)) for n in (1, 3)]
    faulthandler.cancel_dump_traceback_later()
    return np.concatenate(found)

def hold_locks():
    with loading._lock, memory._ONE_AT_A_TIME, ProgressBar.get_lock():
        is_running.set()
        is_done.wait()

def predict_in_loop():
    while not is_done.is_set():
        classifier.predict(create_frames(None, 2))
        is_running.set()

classifier = FewShotClassifier(backbone="tiny/vit", clip="tiny/clip")
classifier.fit(create_frames(0, 4), ["cat", "dog"] * 2).save("model")
predict_frames(10)

if not (pid := os.fork()):  # as a pre-forking server, which exits through the interpreter
    predict_frames(20)
    classifier = FewShotClassifier.load("model")
    predict_frames(30)
    sys.exit()
assert os.waitpid(pid, 0)[1] == 0

for target, seeds in [(predict_in_loop, [100, 200]), (hold_locks, [300, 400])]:
    is_running, is_done = threading.Event(), threading.Event()
    (thread := threading.Thread(target=target)).start()
    is_running.wait()
    with multiprocessing.get_context("fork").Pool(2) as pool:
        is_done.set()
        found = pool.map_async(predict_frames, seeds).get(300)
    thread.join()
    os.environ["FEWSIGHT_CACHE_DIR"] += "/empty"
    classifier = FewShotClassifier.load("model")
    np.testing.assert_allclose(found, list(map(predict_frames, seeds)), atol=1e-4)
print("done")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.parametrize("runtime_name", ["openvino", "torch"])
def test_a_forked_child_predicts_after_its_parent(models, tmp_path, runtime_name):
    result = subprocess.run(
        [sys.executable, "-c", PROGRAM, runtime_name],
        cwd=tmp_path,
        env=os.environ | {"OMP_NUM_THREADS": "2"},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert (result.returncode, result.stdout) == (0, "done\n"), result.stderr
