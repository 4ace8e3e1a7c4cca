"""The GPU against torch, CuPy, cotengra and cuTENSOR, from each call to its synchronised result."""

import functools

import torch

from benchmarks.gpu import calls, layouts, products, trees


def main(graphs, parts):
    everything = {
        "max-plus": products.max_plus,
        "log-sum-exp": products.log_sum_exp,
        "products": products.ordinary,
        "precision": products.on_tensor_cores,
        "graphs": functools.partial(trees.independent_sets, graphs),
        "networks": functools.partial(trees.sum_products, graphs),
        "small": calls.repeated,
        "new-shapes": calls.new_shapes,
        "start": calls.first_solve,
        "pairs": layouts.beside_peers,
        "autotune": layouts.autotuned,
    }
    print(f"\nGPU, {torch.cuda.get_device_name()}")
    for part in parts or everything:
        everything[part]()
