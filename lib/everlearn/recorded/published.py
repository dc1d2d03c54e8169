"""Figures that the two papers report. None of them was measured by us."""

# Tran et al., arXiv 2311.15414, Table 1: A_N on ten-task CIFAR-100 with ViT-B/16.
AVERAGE_ACCURACY = {"ft": 9.92, "ft++": 49.91, "coda": 86.25, "koppa": 97.82}

# The same paper, Tables 4 and 1: KOPPA's heads alone and together.
KOPPA_READINGS = {"head": 86.28, "ova_only": 75.23, "both": 97.82}

# Applied Sciences 2021, 11, 2171: accuracies with nothing shared.
BRANCHING = {
    "ResNet-50, CIFAR-100 70/30": {"base": 81.73, "branch": 84.40, "joint": 69.74},
    "ResNet-50, CIFAR-100 60/40": {"base": 82.27, "branch": 83.93, "joint": 69.81},
}

# The same paper's searches: experiment, L_Acc(0), threshold, the n found, its accuracy, iterations.
SEARCHES = [
    ("ResNet-50, CIFAR-100 70/30", 69.74, 2, 39, 67.84, 6),
    ("ResNet-50, CIFAR-100 70/30", 69.74, 3, 47, 67.03, 6),
    ("ResNet-50, CIFAR-100 60/40", 69.81, 2, 44, 67.78, 6),
    ("ResNet-50, CIFAR-100 60/40", 69.81, 3, 49, 66.82, 8),
    ("MobileNetV2, EMNIST Balanced 40/7", 78.66, 8, 36, 70.69, 7),
]

# The same paper, 60/30/10: hours of training.
HOURS = {"search": 7.22, "older method": 63.23}
