"""The figures of Afshar et al., "SWIFT: Scalable Wasserstein Factorization for Sparse Nonnegative Tensors".

They are by rank. A classifier of the raw tensor has no rank, and is entered at the largest.
"""

BBC = {
    "SWIFT": {5: 0.759, 40: 0.818},
    "Poisson CP": {5: 0.675, 40: 0.746},
    "GCP, Bernoulli": {5: 0.746, 40: 0.743},
    "GCP, gamma": {5: 0.403, 40: 0.543},
    "CP-ALS": {5: 0.521, 40: 0.671},
    "CP-NMU": {5: 0.484, 40: 0.650},
    "Supervised CP": {5: 0.506, 40: 0.662},
    "Similarity-based CP": {5: 0.518, 40: 0.673},
    "Lasso": {40: 0.728},
    "Random forest": {40: 0.628},
    "Perceptron": {40: 0.690},
    "Nearest neighbours": {40: 0.596},
}

SUTTER = {
    "SWIFT": {5: 0.364, 40: 0.374},
    "Poisson CP": {5: 0.305, 40: 0.304},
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
NOISE = {0.1: 0.69, 0.2: 0.61, 0.3: 0.48}
