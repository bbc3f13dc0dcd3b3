"""Removes the shadow map lookups from the ogre engine's shaders.

The engine samples shadow maps 27 times per fragment even if no light casts shadows. With software
rendering, that takes half of Gazebo's CPU time.
"""

import os
import shutil
from pathlib import Path

_SHADOW_SHADER = Path("ogre/media/rtshaderlib150/SGXLib_IntegratedPSSM.glsl")
_DEPTH_LOOKUP, _EMPTY_MAP_DEPTH = b"texture(depths, uv).r", b"1.0"


def write_shadowless_resources(installed: Path, output_directory: Path) -> dict[str, str]:
    """Link the `installed` resources, patch the shader, and return the selecting environment."""
    if not (installed / _SHADOW_SHADER).is_file():
        return {}  # Another layout renders the same images, more slowly.
    shutil.copytree(installed, output_directory, copy_function=os.symlink, dirs_exist_ok=True)
    source = (installed / _SHADOW_SHADER).read_bytes()
    (output_directory / _SHADOW_SHADER).unlink()
    (output_directory / _SHADOW_SHADER).write_bytes(source.replace(_DEPTH_LOOKUP, _EMPTY_MAP_DEPTH))
    return {"GZ_RENDERING_RESOURCE_PATH": str(output_directory)}
