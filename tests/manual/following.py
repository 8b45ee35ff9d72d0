"""Follows a page of the manual as a reader does, in one shell."""

import re
import shlex
import subprocess

_BLOCK = re.compile(r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```', re.DOTALL | re.MULTILINE)


def follow(text, folder, environment):
    """Saves each block that has a file name, runs the others, and checks that the `text` blocks are printed."""
    commands, promised = [], []
    for language, file_name, code in _BLOCK.findall(text):
        if file_name:
            commands.append(f"printf %s {shlex.quote(code)} > {file_name}")
        elif language == "text":
            promised += code.splitlines()
        else:
            commands.append({"sh": code, "python": f"python -c {shlex.quote(code)}"}[language])
    # Bash would go on after a failure before `&&`.
    script = "\n".join(commands).replace(" && ", "\n")
    result = subprocess.run(["bash", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-4000:]
    assert [line for line in promised if line not in result.stdout.splitlines()] == [], result.stdout
    return result
