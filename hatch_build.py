"""Refuses an editable install that could not be imported."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class LinkCheck(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        links = self.build_config.target_config["sources"].values()
        missing = [link for link in links if not Path(self.root, link).is_dir()]
        if version == "editable" and missing:
            raise SystemExit(
                f"An editable install needs the symbolic links {', '.join(missing)}, which this copy lacks. "
                "Install without -e, or get them with `git clone -c core.symlinks=true` "
                "(on Windows, turn on Developer Mode first)."
            )
