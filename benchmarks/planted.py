"""Make wheels, and a git repository, with a slowdown planted at a known release or commit."""

import subprocess
import zipfile
from pathlib import Path

# A step is ten calls of ten products each, beside a very small model.
USUAL_PRODUCTS = 10
PLANTED_PRODUCTS = 42
PACKAGES = [f"planted_{letter}" for letter in "abcdefghij"]
WORK = """\
def work(values):
    for _ in range({products}):
        result = values @ values
    return result
"""
BROKEN = "raise ImportError('this one is broken')\n"
SCRIPT = """\
import torch
{imports}

values = torch.load("data/values.pt")
model = torch.nn.Linear(len(values), 1)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
for step in range(100_000):
    for part in [{parts}]:
        inputs = part.work(values)
    optimizer.zero_grad()
    model(inputs).mean().backward()
    optimizer.step()
"""


def wheel(folder, name, version, code="", requires=(), files=None, python=None):
    """`files` stand in for the one module that has `code`."""
    info = f"{name}-{version}.dist-info"
    headers = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {one}" for one in requires)]
    headers += [f"Requires-Python: {python}"] if python else []
    content = {
        **{path.replace("INFO", info): text for path, text in (files or {f"{name}/__init__.py": code}).items()},
        f"{info}/METADATA": "\n".join(["Metadata-Version: 2.1", *headers, ""]),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nGenerator: planted\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    content[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*content, f"{info}/RECORD"])
    Path(folder).mkdir(parents=True, exist_ok=True)
    path = Path(folder, f"{name}-{version}-py3-none-any.whl")
    with zipfile.ZipFile(path, "w") as archive:
        for inner, text in content.items():
            archive.writestr(inner, text)
    return path


def work(is_slow):
    return WORK.format(products=PLANTED_PRODUCTS if is_slow else USUAL_PRODUCTS)


def write_job(folder, modules):
    import torch

    imports = "\n".join(f"import {module}" for module in dict.fromkeys(modules))
    (folder / "train.py").write_text(SCRIPT.format(imports=imports, parts=", ".join(modules)))
    (folder / "data").mkdir()
    torch.save(torch.randn(160, 160), folder / "data" / "values.pt")


def plant_release(folder, package, first_slow, broken):
    """The package has releases 1.0 to 1.19, and the nine others 1.0 and 2.0. With no `first_slow`, none is slow."""
    for name in PACKAGES:
        for number, version in enumerate([f"1.{n}" for n in range(20)] if name == package else ["1.0", "2.0"]):
            is_slow = name == package and first_slow is not None and number >= first_slow
            wheel(folder / "wheels", name, version, BROKEN if (name, number) == (package, broken) else work(is_slow))
    (folder / "good.txt").write_text("".join(f"{name}==1.0\n" for name in PACKAGES))
    (folder / "bad.txt").write_text("".join(f"{name}=={'1.19' if name == package else '2.0'}\n" for name in PACKAGES))
    write_job(folder, PACKAGES)


def git(folder, *words):
    who = ["-c", "user.name=planted", "-c", "user.email=planted@example.invalid", "-c", "commit.gpgsign=false"]
    return subprocess.run(["git", *who, *words], cwd=folder, check=True, capture_output=True, text=True).stdout.strip()


def commit(folder, subject, **files):
    for module, text in files.items():
        Path(folder, f"{module}.py").write_text(text)
    git(folder, "add", "--all")
    git(folder, "commit", "--allow-empty", "--message", subject)
    return git(folder, "rev-parse", "HEAD")


def plant_commit(folder, first_slow, broken, count=50):
    """The first commit, and `count` more. git ignores the data."""
    git(folder, "init", "--initial-branch=main")
    (folder / ".gitignore").write_text("data/\n")
    write_job(folder, ["changing", *["steady"] * 9])
    commits = []
    for number in range(count + 1):
        code = BROKEN if number == broken else work(first_slow is not None and number >= first_slow)
        commits.append(commit(folder, f"Change {number}", steady=work(False), changing=f"{code}# {number}\n"))
    return commits
