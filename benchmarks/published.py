"""The figures of Afshar et al., "SWIFT: Scalable Wasserstein Factorization for Sparse Nonnegative Tensors".

A classifier of the raw tensor has no rank, and is entered at the largest.
"""

RANKS = (5, 10, 20, 30, 40)

BBC = {
    name: dict(zip(RANKS[-len(scores) :], scores, strict=True))
    for name, scores in {
        "SWIFT": (0.759, 0.781, 0.803, 0.815, 0.818),
        "SWIFT, all costs 1": (0.709, 0.775, 0.793, 0.775, 0.771),
        "CP-APR": (0.675, 0.768, 0.753, 0.743, 0.746),
        "GCP, Bernoulli": (0.746, 0.743, 0.737, 0.756, 0.743),
        "GCP, gamma": (0.403, 0.481, 0.528, 0.559, 0.543),
        "CP-ALS": (0.521, 0.571, 0.675, 0.671, 0.671),
        "CP-NMU": (0.484, 0.493, 0.581, 0.600, 0.650),
        "Supervised CP": (0.506, 0.625, 0.631, 0.665, 0.662),
        "Similarity-based CP": (0.518, 0.648, 0.638, 0.662, 0.673),
        "Lasso": (0.728,),
        "Random forest": (0.628,),
        "Perceptron": (0.690,),
        "Nearest neighbours": (0.596,),
    }.items()
}

SUTTER = {
    "SWIFT": {5: 0.364, 40: 0.374},
    "CP-APR": {5: 0.305, 40: 0.304},
    "GCP, Bernoulli": {5: 0.301, 40: 0.296},
    "GCP, gamma": {5: 0.252, 40: 0.256},
    "CP-ALS": {5: 0.327, 40: 0.332},
    "CP-NMU": {5: 0.300, 40: 0.302},
    "Supervised CP": {5: 0.301, 40: 0.293},
    "Similarity-based CP": {5: 0.304, 40: 0.303},
    "Lasso": {40: 0.308},
    "Random forest": {40: 0.318},
    "Perceptron": {40: 0.305},
    "Nearest neighbours": {40: 0.259},
}

# SWIFT's accuracy on BBC by the chance of noise, read from the paper's plot.
NOISE = {0.0: 0.76, 0.05: 0.72, 0.1: 0.69, 0.15: 0.62, 0.2: 0.61, 0.25: 0.54, 0.3: 0.48}
