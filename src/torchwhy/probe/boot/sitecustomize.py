# The launcher puts this folder first on PYTHONPATH, so every Python process of the run executes this file. That
# includes Python 2 and others that cannot load the probe, hence the plain syntax.
import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [_entry for _entry in sys.path if os.path.abspath(_entry) != _here]
# Ray leaves this where a worker had no PYTHONPATH, and Python takes the empty entry for the current directory. That
# goes last, where it hides nothing. It has to stay, since it may also have been named by an editable install.
if os.environ.get("PYTHONPATH") == _here + os.pathsep:
    os.environ["PYTHONPATH"] = _here
    sys.path.sort(key=lambda _entry: _entry in ("", os.getcwd()))

if os.environ.get("TORCHWHY_FOLDER"):
    try:
        _outcome = ".".join(map(str, sys.version_info[:2]))
        if sys.version_info >= (3, 8):
            import importlib.util

            _spec = importlib.util.spec_from_file_location(
                "_torchwhy_probe", os.path.join(os.path.dirname(_here), "__init__.py")
            )
            assert _spec and _spec.loader
            sys.modules[_spec.name] = importlib.util.module_from_spec(_spec)
            _spec.loader.exec_module(sys.modules[_spec.name])
            importlib.import_module(_spec.name + ".launched").wait_for_torch()
    except Exception as _error:
        _outcome += " " + repr(_error)
    try:
        _note = os.path.join(os.environ["TORCHWHY_FOLDER"], "loaded")
        if not os.path.exists(_note) or os.path.getsize(_note) < 4096:
            with open(_note, "a") as _file:
                _file.write(_outcome + "\n")
    except EnvironmentError:
        pass

# Hand over to the sitecustomize that this one hides, if there is one.
_this = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as _missing:
    if "sitecustomize" not in str(_missing):
        raise
finally:
    sys.modules.setdefault("sitecustomize", _this)
