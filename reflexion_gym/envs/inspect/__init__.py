"""Any task of Inspect as an env.

`env.py` is the env. The task runs in a process of its own, `host.py`, which the env reaches through `client.py`.
"""
