"""The official images, as compose.yaml and the Dockerfile pin them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
_PINS = (ROOT / "compose.yaml").read_text() + (ROOT / "Dockerfile").read_text()
IMAGES = {name: image for image, name in re.findall(r"(?:image:|FROM) ((?:\w+/)?(\w+):\S+)", _PINS)}

if __name__ == "__main__":
    print(*IMAGES.values())
