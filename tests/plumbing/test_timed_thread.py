import subprocess
import sys

# Each round leaves garbage that lets other threads run when it is collected, while threads start and end.
LOOKING_AT_A_THREAD = """
import gc, threading, time
from reflexion_gym.plumbing.timed_thread import TimedThread

class Garbage:
    def __init__(self):
        self.cycle = self

    def __del__(self):
        time.sleep(0.001)

def start_threads():
    while True:
        (thread := threading.Thread(target=time.sleep, args=(0.002,))).start()
        thread.join()

for _ in range(4):
    threading.Thread(target=start_threads, daemon=True).start()
thread = TimedThread()
for number in range(600):
    gc.set_threshold(number % 6 + 1)
    Garbage()
    assert not thread.is_waiting_for_a_server()
    assert gc.isenabled()
    time.sleep(0.0005)
"""


def test_a_look_at_a_thread_does_not_freeze_the_process():
    subprocess.run([sys.executable, "-c", LOOKING_AT_A_THREAD], check=True, timeout=30)
