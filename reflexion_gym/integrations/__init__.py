"""One module for each outside framework: TRL, OpenEnv and verifiers. Another framework gets a new module here.

Each module needs its extra, and `import reflexion_gym` loads none of them.
"""
