"""Every benchmark in turn, each in a process of its own. With names, only those: python -m benchmarks wire"""

import pkgutil
import subprocess
import sys

import benchmarks

from ._peer import install


def main() -> None:
    known = [module.name for module in pkgutil.iter_modules(benchmarks.__path__) if not module.name.startswith("_")]
    if unknown := set(sys.argv[1:]) - set(known):
        sys.exit(f"No benchmark is called {', '.join(sorted(unknown))}. Choose from: {', '.join(known)}")
    install()
    failed = []
    for name in sys.argv[1:] or known:
        print(f"\n## {name}\n", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=False).returncode:
            failed.append(name)
    if failed:
        sys.exit(f"\nMissed a goal, or did not finish: {', '.join(failed)}")


if __name__ == "__main__":
    main()
