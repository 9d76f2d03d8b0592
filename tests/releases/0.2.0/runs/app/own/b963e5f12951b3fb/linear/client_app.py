"""A node fits a line to its part of the data, with momentum that it keeps between rounds."""

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import ClientAppCallable


def count_messages(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """A mod that adds to each reply how many messages this node has seen."""
    seen = context.state.metric_records.get("seen", {"count": 0})["count"] + 1
    context.state["seen"] = MetricRecord({"count": seen})
    reply = call_next(message, context)
    reply.content["metrics"]["messages-seen"] = seen
    return reply


app = ClientApp(mods=[count_messages])


def load_data(context: Context) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    inputs = random.normal(size=(301, 3))
    targets = inputs @ [2.0, -1.0, 0.5] + random.normal(0, 0.1, 301)
    part = slice(context.node_config["partition-id"], None, context.node_config["num-partitions"])
    return inputs[part], targets[part]


@app.train()
def train(message: Message, context: Context) -> Message:
    inputs, targets = load_data(context)
    (weights,) = message.content["arrays"].to_numpy_ndarrays()
    kept = context.state.array_records.get("velocity")
    velocity = kept.to_numpy_ndarrays()[0] if kept else np.zeros(3)
    for _ in range(5):
        velocity = 0.5 * velocity + inputs.T @ (inputs @ weights - targets) / len(targets)
        weights = weights - context.run_config["learning-rate"] * velocity
    context.state["velocity"] = ArrayRecord([velocity])
    metrics = MetricRecord({"num-examples": len(targets)})
    content = RecordDict({"arrays": ArrayRecord([weights]), "metrics": metrics})
    return Message(content, reply_to=message)


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    inputs, targets = load_data(context)
    (weights,) = message.content["arrays"].to_numpy_ndarrays()
    error = float(np.mean((inputs @ weights - targets) ** 2))
    metrics = MetricRecord({"num-examples": len(targets), "squared-error": error})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)
