"""A 784-256-128-10 network on Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017).

It reads the four .gz files from the folder that is given, by default that of Debian's package
`dataset-fashion-mnist`.
"""

import gzip
import sys
from pathlib import Path

import numpy as np

import shallows as sh

EPOCHS = 15


def read(folder, part):
    def numbers(name, header):
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header)

    images = numbers(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 784)
    return images, numbers(f"{part}-labels-idx1-ubyte.gz", 8)


if __name__ == "__main__":
    folder = Path(sys.argv[1] if sys.argv[1:] else "/usr/share/datasets/fashion-mnist")
    net = sh.Network([784, 256, 128, 10], ["relu", "relu", "softmax"], dtype="float32", seed=0)
    trainer = sh.trainers.Adam(sh.trainers.Cosine(1e-3, EPOCHS), batch_size=128)
    print(sh.train(net, *read(folder, "train"), trainer=trainer, epochs=EPOCHS))
    images, labels = read(folder, "t10k")
    print(f"Test accuracy {np.mean(net(images).argmax(axis=1) == labels):.2%}")
