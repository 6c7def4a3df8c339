"""blasgraph inside a PyTorch program: whitening features, so that their covariance becomes the identity.

On a GPU the tensors never pass through the host, and each call follows the work on the current stream. That needs
the `cuda` extra. Without a GPU the program runs on CPU tensors.

    python examples/torch_whitening.py --samples 500000 --features 4096
"""

import argparse

import torch

import blasgraph as bg


def whiten(x):
    """X ← X U⁻¹, where UᵀU = XᵀX / n is the covariance. `x` has one sample in each row."""
    samples, features = x.shape
    x -= x.mean(dim=0)  # PyTorch only enqueues this; blasgraph waits for it
    factor = x.new_zeros(features, features)
    bg.syrk(x, trans="T", uplo="upper", alpha=1 / samples, out=factor)
    bg.cholesky(factor, uplo="upper", out=factor)
    bg.trsm(factor, x, side="right", uplo="upper", out=x)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--samples", type=int, default=2000)
    parser.add_argument("--features", type=int, default=100)
    options = parser.parse_args()

    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x = torch.randn(options.samples, options.features, dtype=torch.float64, device=device).cumsum(dim=1) + 5
    whiten(x)

    identity = torch.eye(options.features, dtype=x.dtype, device=device)
    error = float((x.T @ x / options.samples - identity).abs().max())
    print(f"on {device}, the covariance differs from the identity by {error:.1e}")
    assert error < 10 * torch.finfo(x.dtype).eps * options.features**2  # the condition number is about features²


if __name__ == "__main__":
    main()
