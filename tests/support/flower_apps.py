"""A Flower app with a ServerApp of each kind. It writes down what Flower itself counted."""

import json

from tests.support.pages import ROOT
from tests.support.superlink import write_app

OLD_RUN = ROOT / "tests/server/api/app_runs/release_0_1"
"""What release 0.1.0 wrote for examples/numpy-app, without its page."""

CLIENT = """\
import time
import numpy as np
from flwr.app import *
from flwr.client import NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp

def step(model, number, context):
    node, config = context.node_config["partition-id"], context.run_config
    if f"{number}:{node}" in config["fail"].split() or f"{number}:all" in config["fail"].split():
        raise ValueError("spoilt")
    until = time.thread_time() + config["cpu"]
    while time.thread_time() < until:
        pass
    return model + config["rate"] * (node + 1 - model) + config["seed"] / 100

class Client(NumPyClient):
    def __init__(self, context):
        self.own = context
    def fit(self, parameters, config):
        model = step(parameters[0], config["round"], self.own)
        return [model], 10, {"size": float(model[0]), "said": "text"}
    def evaluate(self, parameters, config):
        return float(abs(parameters[0][0] - 3)), 5, {"accuracy": float(40 * parameters[0][0])}

older = ClientApp(client_fn=lambda context: Client(context).to_client())
masked = ClientApp(client_fn=lambda context: Client(context).to_client(), mods=[secaggplus_mod])

class Each(ClientApp):
    def __call__(self, message, context):
        kind, node = context.run_config["kind"], context.node_config["partition-id"]
        if kind in ("older", "masked"):
            return globals()[kind](message, context)
        reply, metrics = RecordDict(), {"num-examples": 10 + node}
        if message.metadata.message_type == "query":
            reply["config"] = ConfigRecord(context.node_config)
            return Message(reply, reply_to=message)
        (model,) = message.content["arrays"].to_numpy_ndarrays()
        if message.metadata.message_type == "train":
            model = step(model, message.content["config"]["server-round"], context)
            reply["arrays"] = ArrayRecord([model])
            metrics |= {"size": float(model[0]), "dp_epsilon": 7.654321}
        else:
            metrics |= {"gap": float(abs(model[0] - node)), "each": [1.0, float(node)]}
        reply["metrics"] = MetricRecord(metrics)
        return Message(reply, reply_to=message)

app = Each()
"""
SERVER = """\
import json, os, pathlib, time
import numpy as np
from flwr.app import *
from flwr.common import ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server import LegacyContext, Server, ServerConfig, SimpleClientManager, strategy as older
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import DifferentialPrivacyServerSideFixedClipping, FedAvg

given, count = [], {}

def plain(grid, context, wrap=lambda strategy: strategy):
    class Counting(FedAvg):
        def aggregate_train(self, server_round, replies):
            given.extend(reply for reply in replies if reply.has_content())
            return super().aggregate_train(server_round, replies)

    def score(number, arrays):
        if number == context.run_config["hang"] and os.environ.get("HANG"):
            time.sleep(600)
        return MetricRecord({"accuracy": abs(float(arrays["0"].numpy()[0])) / 4})

    result = wrap(Counting()).start(grid, ArrayRecord([np.zeros(2)]), 3, evaluate_fn=score)
    sources = {"train": result.train_metrics_clientapp, "server": result.evaluate_metrics_serverapp}
    for source, rounds in (sources | {"evaluate": result.evaluate_metrics_clientapp}).items():
        for number, metrics in rounds.items():
            for name, value in metrics.items():
                count.setdefault(f"{source}/{name}", {})[number] = value
    return result.arrays["0"].numpy()

def wrapped(grid, context):
    wrap = DifferentialPrivacyServerSideFixedClipping
    return plain(grid, context, lambda strategy: wrap(strategy, 0.1, 1.0, 3))

def legacy(grid, context):
    def mean(name, kept):
        def of(results):
            kept.extend(results)
            return {name: float(np.mean([metrics[name] for _, metrics in results]))}
        return of

    strategy = older.FedAvg(
        min_available_clients=3, initial_parameters=ndarrays_to_parameters([np.zeros(2)]),
        on_fit_config_fn=lambda number: {"round": number},
        fit_metrics_aggregation_fn=mean("size", given),
        evaluate_metrics_aggregation_fn=mean("accuracy", []),
        evaluate_fn=lambda number, arrays, _: (float(9 - arrays[0][0]), {"norm": arrays[0].sum()}),
    )
    if context.run_config["kind"] == "masked":
        context = LegacyContext(context, ServerConfig(3), strategy)
        DefaultWorkflow(SecAggPlusWorkflow(3, 2))(grid, context)
        history, model = context.history, context.state["parameters"].to_numpy_ndarrays()[0]
    else:
        class Keeping(Server):
            def fit(self, **told):
                self.kept = super().fit(**told)
                return self.kept

        server = Keeping(client_manager=SimpleClientManager(), strategy=strategy)
        ServerApp(server=server, config=ServerConfig(3))(grid, context)
        history, model = server.kept[0], parameters_to_ndarrays(server.parameters)[0]
    for source, series in {
        "train": history.metrics_distributed_fit,
        "evaluate": {"loss": history.losses_distributed, **history.metrics_distributed},
        "server": {"loss": history.losses_centralized, **history.metrics_centralized},
    }.items():
        count.update({f"{source}/{name}": dict(values) for name, values in series.items()})
    return model

def by_hand(grid, context):
    nodes, model = grid.get_node_ids(), np.zeros(2)
    for reply in grid.send_and_receive([Message(RecordDict(), node, "query") for node in nodes]):
        count[reply.content["config"]["partition-id"]] = dict(reply.content["config"])
    for number in (1, 2, 3):
        content = {"arrays": ArrayRecord([model]), "config": ConfigRecord({"server-round": number})}
        asked = [Message(RecordDict(content), node, "train") for node in nodes]
        given.extend(grid.send_and_receive(asked, timeout=context.run_config["timeout"]))
    return model

def twice(grid, context):
    FedAvg().start(grid, ArrayRecord([np.zeros(2)]), 2)
    return plain(grid, context)

def unscored(grid, context):
    last = MetricRecord({"accuracy": np.nan}) if context.run_config["note"] == "nan" else None
    scores = [MetricRecord({"accuracy": 0.5}), last]
    FedAvg().start(grid, ArrayRecord([np.zeros(2)]), 1, evaluate_fn=lambda n, _: scores[n])
    return np.zeros(2)

def polling(grid, context):
    config = ConfigRecord({"server-round": 1})
    content = RecordDict({"arrays": ArrayRecord([np.zeros(2)]), "config": config})
    waiting = grid.push_messages([Message(content, node, "train") for node in grid.get_node_ids()])
    while len(given) < 8:
        for reply in grid.pull_messages(waiting):
            given.append(reply)
            waiting += grid.push_messages([Message(content, reply.metadata.src_node_id, "train")])
    return np.zeros(2)

app = ServerApp()

@app.main()
def main(grid, context):
    config = context.run_config
    model = (globals() | {"older": legacy, "masked": legacy})[config["kind"]](grid, context)
    counted = {"updates": len(given), "metrics": count, "model": model.tolist(), "config": config}
    pathlib.Path(config["file"]).write_text(json.dumps(counted))
"""


def counted_app(folder):
    app = write_app(folder / "app", server=SERVER, client=CLIENT)
    with (app / "pyproject.toml").open("a") as file:
        file.write(
            f'[tool.flwr.app.config]\nkind = "plain"\nfile = "{folder}/counted.json"\nfail = ""\n'
            'rate = 0.5\nseed = 0\nhang = -1\ncpu = 0\ntimeout = inf\nnote = ""\nhf-token = ""\n'
        )
    return app


def flowers_count(folder):
    return json.loads((folder / "counted.json").read_text())
