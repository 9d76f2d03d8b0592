"""Flower's FedAvg over every node."""

import numpy as np
from flwr.app import ArrayRecord, Context
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    result = FedAvg().start(
        grid, ArrayRecord([np.zeros(3)]), num_rounds=context.run_config["num-server-rounds"]
    )
    np.save(context.run_config["model-file"], result.arrays.to_numpy_ndarrays()[0])
