"""The default plugin: each node starts once its inputs are ready. Some run two at a time, in one process."""

from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import chdir
from typing import Any

import networkx
import torch
from nipype import Node
from nipype.pipeline.plugins.base import PluginBase

from adflow.imaging.threads import one_thread_each, set_threads
from adflow.workflows.base import SHARES_PROCESS


class InPairsPlugin(PluginBase):
    """Runs nodes marked with ``SHARES_PROCESS`` two at a time. More would exceed a worker's memory."""

    def run(self, graph: networkx.DiGraph, config: Any, updatehash: bool = False) -> None:
        cores, done = torch.get_num_threads(), set[Node]()
        # A node that many others wait for goes first.
        waiting = sorted(graph, key=lambda node: (len(networkx.descendants(graph, node)), node.fullname))

        def take_next(shared: bool) -> Node | None:
            for node in reversed(waiting):
                can_share = cores > 1 and bool(node.plugin_args.get(SHARES_PROCESS))
                if can_share == shared and done.issuperset(graph.predecessors(node)):
                    waiting.remove(node)
                    return node
            return None

        def run_node(node: Node, threads: int) -> None:
            set_threads(threads)
            node.run(updatehash=updatehash)
            done.add(node)

        def run_shared(pool: ThreadPoolExecutor) -> None:
            running: set[Future[None]] = set()
            while True:
                while len(running) < 2 and (node := take_next(shared=True)):
                    running.add(pool.submit(run_node, node, cores // 2))
                if not running:
                    return
                finished, running = wait(running, return_when=FIRST_COMPLETED)
                for future in finished:
                    future.result()

        while waiting:
            if node := take_next(shared=False):
                run_node(node, cores)
                continue
            # The current folder and BLAS's thread count belong to the process. A node restores what it
            # found, which may be what the other node had set. So both are restored here.
            with chdir("."), one_thread_each(), ThreadPoolExecutor(2) as pool:
                run_shared(pool)
