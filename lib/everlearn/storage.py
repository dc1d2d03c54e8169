"""Files that are written whole or not at all, and carry the version of their format."""

import hashlib
import json
import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import platformdirs
import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from everlearn.errors import EverlearnError, brief

MANIFEST = "model.json"


def home() -> Path:
    """Where downloaded datasets and finished runs are kept."""
    return Path(os.environ.get("EVERLEARN_HOME") or platformdirs.user_cache_dir("everlearn"))


def write_bytes(path: Path, content: bytes) -> None:
    """Replace `path` in one step, so that a failure leaves the earlier file as it was."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise EverlearnError(
            f"Cannot write {path} ({brief(error)}). Free some space or choose another folder."
        ) from error


def check_writable(folder: Path) -> None:
    """Find out before a long run, and not after it, that its output cannot be written."""
    probe = folder / f".{uuid.uuid4().hex}.probe"
    write_bytes(probe, b"")
    probe.unlink()


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """One top-level entry a line, which keeps results short and their diffs readable."""
    lines = (f" {json.dumps(k)}: {json.dumps(v, allow_nan=False)}" for k, v in content.items())
    write_bytes(path, ("{\n" + ",\n".join(lines) + "\n}\n").encode())


def damaged(path: Path, error: BaseException) -> EverlearnError:
    return EverlearnError(
        f"{path} is damaged ({brief(error)}). Restore it from a copy, or delete it and run again."
    )


def read_json(path: Path, kind: str, version: int) -> dict[str, Any]:
    """Read a file whose `format` is `kind` and whose `format_version` is at most `version`."""
    try:
        content = json.loads(path.read_bytes())
        found, newer = content["format"], content["format_version"] > version
    except OSError as error:
        raise EverlearnError(f"Cannot read {path} ({error.strerror}). Check the path.") from error
    except (ValueError, KeyError, TypeError) as error:
        raise damaged(path, error) from error
    if found != kind:
        raise EverlearnError(f"{path} holds an {found}, not an {kind}. Check the path.")
    if newer:
        raise EverlearnError(f"{path} was written by a newer Everlearn. Upgrade to open it.")
    return content


def write_model(folder: Path, manifest: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
    """Write the tensors under a new name, then switch the manifest over to them."""
    content = safetensors.torch.save({k: v.detach().cpu().contiguous() for k, v in tensors.items()})
    digest = hashlib.sha256(content).hexdigest()[:16]
    current = _tensor_file(folder, digest)
    write_bytes(current, content)
    write_json(folder / MANIFEST, {**manifest, "tensors": digest})
    for stale in set(folder.glob(_tensor_file(folder, "[0-9a-f]" * 16).name)) - {current}:
        stale.unlink(missing_ok=True)


def read_model(folder: Path, kind: str, version: int) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The manifest and the tensors, on the CPU. Nothing is unpickled."""
    manifest = read_json(folder / MANIFEST, kind, version)
    try:
        content = _tensor_file(folder, manifest["tensors"]).read_bytes()
        if hashlib.sha256(content).hexdigest()[:16] != manifest["tensors"]:
            raise ValueError("its tensors do not match their checksum")
        return manifest, safetensors.torch.load(content)
    except (OSError, KeyError, ValueError, SafetensorError) as error:
        raise damaged(folder, error) from error


def _tensor_file(folder: Path, digest: str) -> Path:
    return folder / f"tensors-{digest}.safetensors"
