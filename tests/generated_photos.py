"""Folders of made-up images, and what the guide needs of torchvision, which tests do without."""

from pathlib import Path

import numpy as np
from PIL import Image
from torch.utils.data import Dataset


def write(folder):
    rng = np.random.default_rng(0)
    for number, colour in enumerate(rng.integers(200, size=(10, 3))):
        for part in "train", "test":
            (of_class := folder / part / f"class {number}").mkdir(parents=True)
            for image in range(3):
                pixels = np.uint8(colour + rng.integers(56, size=(20, 20, 3)))
                Image.fromarray(pixels).save(of_class / f"{image}.png")


class ImageFolder(Dataset):
    def __init__(self, path):
        self.paths = sorted(Path(path).glob("*/*.png"))
        self.classes = sorted({each.parent.name for each in self.paths})
        self.targets = [self.classes.index(each.parent.name) for each in self.paths]

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return Image.open(self.paths[index]).convert("RGB"), self.targets[index]
