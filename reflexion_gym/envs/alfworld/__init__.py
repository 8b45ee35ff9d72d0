"""ALFWorld: household tasks as a text game.

`env.py` is the env. `native.py` is our own engine, and `stock.py` calls the original one, which we call "stock".
"""
