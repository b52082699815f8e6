#!/bin/sh
# Installs llama.cpp into CACHE_DIR/llama and a tiny model as CACHE_DIR/smol.gguf. Safe to run again.
# Exit status: 0 ready; 3 the model hub refused the download or could not be reached; 1 anything else.
set -u

fail() {
    echo "install.sh: $1" >&2
    exit "${2:-1}"
}

[ $# -eq 1 ] || fail "usage: install.sh CACHE_DIR"
here=$(dirname "$0")
mkdir -p "$1" && cache=$(cd "$1" >/dev/null && pwd) || fail "cannot use the folder $1"
repo=HuggingFaceTB/SmolLM2-135M-Instruct

if ! "$cache/llama/bin/llama-server" --version >/dev/null 2>&1; then
    command -v micromamba >/dev/null || fail "llama.cpp comes from conda-forge: install micromamba first"
    micromamba create -q -y -p "$cache/llama" -c conda-forge 'llama.cpp=*=cpu*' || fail "cannot install llama.cpp"
fi

converter=$(cksum <"$here/to_gguf.py")
if [ ! -f "$cache/smol.gguf" ] || [ "$converter" != "$(cat "$cache/smol.made-by" 2>/dev/null)" ]; then
    python=$cache/convert/bin/python
    python3 -m venv "$cache/convert" && "$python" -m pip install -q gguf numpy huggingface_hub ||
        fail "cannot install the converter's packages"

    # A step of its own, so that a refusal is told apart from a fault of ours.
    "$python" - "$repo" <<'PYTHON'
import sys

from huggingface_hub import errors, hf_hub_download

try:
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
        hf_hub_download(sys.argv[1], name)
except Exception as error:
    print(f"{type(error).__name__}: {error}", file=sys.stderr)
    status = getattr(getattr(error, "response", None), "status_code", None)
    # By name, because the hub's client has changed its HTTP library before.
    no_link = any(kind.__name__ == "TransportError" for kind in type(error).__mro__)
    refused = status in (401, 403, 404) or no_link or isinstance(error, errors.LocalEntryNotFoundError)
    sys.exit(3 if refused else 1)
PYTHON
    case $? in
    0) ;;
    3) fail "the model hub refused $repo, or could not be reached" 3 ;;
    *) fail "cannot download $repo" ;;
    esac

    # Renamed last, so that a file cut short is never taken for a model.
    "$python" "$here/to_gguf.py" "$repo" "$cache/smol.gguf.part" && mv "$cache/smol.gguf.part" "$cache/smol.gguf" ||
        fail "cannot convert $repo"
    echo "$converter" >"$cache/smol.made-by"
fi

echo "JACKLINE_TEST_LLAMA=$cache/llama/bin/llama-server"
echo "JACKLINE_TEST_GGUF=$cache/smol.gguf"
