"""`python -m rocprofsys` starts `rocprof-sys-python`, which comes back here with the options read."""

import builtins
import contextlib
import json
import os
import runpy
import sys

from . import config, noprofile, profile, profiler, user

READ_OPTIONS = "--read-options"


def run(options: str, script: str, *arguments: str) -> None:
    chosen = json.loads(options)
    is_marked_only, setup = chosen.pop("builtin"), chosen.pop("setup")
    vars(config).update(chosen)
    vars(builtins).update(profile=profile, trace=profile, noprofile=noprofile, notrace=noprofile)
    sys.argv = [script, *arguments]
    sys.path[0] = os.path.dirname(os.path.abspath(script))
    if setup:
        runpy.run_path(setup, run_name="__main__")
    if not is_marked_only:
        profiler.trace_new_threads()
    with open(script, "rb") as file:
        code = compile(file.read(), script, "exec")
    main = type(sys)("__main__")
    vars(main).update(__file__=script, __builtins__=builtins)
    sys.modules["__main__"] = main
    with contextlib.nullcontext() if is_marked_only else profile():
        exec(code, vars(main))


if sys.argv[1:2] == [READ_OPTIONS]:
    run(*sys.argv[2:])
elif user.is_recording:
    words = sys.argv[1:]
    flags, script = (words[: words.index("--")], words[words.index("--") + 1 :]) if "--" in words else ([], words)
    if flags:
        user.warn(f"{' '.join(flags)} is not honoured in a program that is recorded already")
    run('{"builtin": false, "setup": ""}', *script)
else:
    launcher = os.path.join(os.path.dirname(__file__), "../../../../bin/rocprof-sys-python")
    os.execve(launcher, [launcher, *sys.argv[1:]], {**os.environ, "PYTHON_EXECUTABLE": sys.executable})
