"""From the threshold perceptron, which cannot learn XOR, to a sigmoid network that can."""

import numpy as np

import shallows as sh

x = [[-1, -1], [-1, 1], [1, -1], [1, 1]]
truth = {"AND": [-1, -1, -1, 1], "XOR": [-1, 1, 1, -1]}


def show(title, net, name):
    wrong = np.count_nonzero(np.sign(net(x)) != truth[name])
    print(f"{title} on {name}: outputs {net(x).round(2)}, {wrong} wrong")


# One threshold unit draws one line. A line separates AND's classes, but not XOR's.
for name, y in truth.items():
    perceptron = sh.Network([2, 1], ["hardlims"], seed=0)
    sh.train(perceptron, x, y, trainer="perceptron", epochs=50)
    show("Perceptron", perceptron, name)

# A hidden layer draws several lines. Backpropagation needs a slope to train it, so the threshold
# gives way to the bipolar sigmoid, whose slope is 1 - f².
mlp = sh.Network([2, 4, 1], ["tansig", "tansig"], seed=0)
backpropagation = sh.trainers.GradientDescent(learning_rate=0.5, momentum=0.9)
sh.train(mlp, x, truth["XOR"], trainer=backpropagation, goal=1e-3)
show("Sigmoid network", mlp, "XOR")
