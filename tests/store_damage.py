"""Damages the files of a stored run, and reports whether verification detects it."""

from contextlib import contextmanager

from railsky.store.run import StoredRun
from railsky.store.zarr_files import DamagedStoreError


def flip_bit(content):
    index = len(content) // 2
    return content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]


DAMAGES = {"delete": lambda _: None, "truncate": lambda content: content[: len(content) // 2], "alter": flip_bit}


def damage_file(path, damage):
    content = DAMAGES[damage](path.read_bytes())
    path.unlink()
    if content is not None:
        path.write_bytes(content)


@contextmanager
def damage_temporarily(path, damage):
    original = path.read_bytes()
    damage_file(path, damage)
    yield
    path.write_bytes(original)


def is_intact(group):
    run = StoredRun(group)
    try:
        run.verify_arrays()
    except DamagedStoreError:
        return False
    return run.find_complete_chunks().all()


def list_undetected_damage(group, paths, damage):
    assert paths
    assert is_intact(group)
    undetected = []
    for path in paths:
        with damage_temporarily(path, damage):
            if is_intact(group):
                undetected.append(path.relative_to(group).as_posix())
    return undetected
