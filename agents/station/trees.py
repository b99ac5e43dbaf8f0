"""The channels of one laxity class, as binary trees of recurring slots."""

from collections import defaultdict
from itertools import combinations, count
from typing import NamedTuple


class Node(NamedTuple):
    """The rounds r of a channel with r % period == phase."""

    channel: int
    period: int
    phase: int

    def get_sibling(self) -> Node:
        return self._replace(phase=self.phase ^ (self.period // 2))

    def get_parent(self) -> Node:
        period = self.period // 2
        return Node(self.channel, period, self.phase % period)

    def contains_node(self, node: Node) -> bool:
        return (
            node.channel == self.channel
            and node.period >= self.period
            and node.phase % self.period == self.phase
        )


class Forest:
    """Each channel has n_trees trees, whose roots have period n_trees."""

    def __init__(self, n_trees: int) -> None:
        self.n_trees = n_trees
        self.client_nodes: dict[str, Node] = {}
        self.channels: dict[int, set[str]] = {}
        # The maximal free nodes below the roots, by period. An unused root is free.
        self.holes: dict[int, set[Node]] = defaultdict(set)
        self._used_roots: dict[int, set[int]] = {}
        self._open_channels: set[int] = set()  # those with a free root
        self._channel_ids = count()

    def add_client(self, client: str, period: int) -> None:
        """Take the deepest hole whose period is at most period, and split it down to period."""
        levels = [level for level, holes in self.holes.items() if holes and level <= period]
        if levels:
            node = min(self.holes[max(levels)])
            self.holes[node.period].remove(node)
        else:
            node = self._claim_root(self._select_fullest_channel(self._open_channels))
        while node.period < period:
            node = node._replace(period=2 * node.period)
            self.holes[node.period].add(node.get_sibling())
        self.client_nodes[client] = node
        self.channels[node.channel].add(client)

    def remove_client(self, client: str) -> None:
        node = self.client_nodes.pop(client)
        self.channels[node.channel].remove(client)
        self._free_node(node)

    def repack_channels(self) -> None:
        """Leave at most one hole per level, and at most one channel with free trees."""
        while levels := [level for level, holes in self.holes.items() if len(holes) > 1]:
            self._merge_holes(max(levels))
        while len(self._open_channels) > 1:
            self._move_tree_from_emptiest_channel()

    def _merge_holes(self, period: int) -> None:
        """Move the sibling subtree of one hole into another hole of the same period."""
        holes = sorted(self.holes[period])
        # Moves inside a channel are free, so they come first; else the lightest subtree moves.
        pairs = (pair for pair in combinations(holes, 2) if pair[0].channel == pair[1].channel)
        candidates = next(pairs, holes)
        source = min(candidates, key=lambda hole: self._compute_load(hole.get_sibling()))
        target = next(hole for hole in candidates if hole != source)
        self.holes[period].remove(target)
        self._move_subtree(source.get_sibling(), target)

    def _move_tree_from_emptiest_channel(self) -> None:
        """Move its lightest tree to the fullest other channel that has a free root."""
        source_channel = min(self._open_channels, key=self._get_occupancy)
        target_channel = self._select_fullest_channel(self._open_channels - {source_channel})
        phases = sorted(self._used_roots[source_channel])
        roots = [Node(source_channel, self.n_trees, phase) for phase in phases]
        self._move_subtree(min(roots, key=self._compute_load), self._claim_root(target_channel))

    def _get_occupancy(self, channel: int) -> tuple[int, int]:
        """Return a sort key: the used roots, and then the channel's age."""
        return len(self._used_roots[channel]), -channel

    def _select_fullest_channel(self, channels: set[int]) -> int:
        """Return the fullest of channels, or a new channel if that set is empty."""
        if channels:
            return max(channels, key=self._get_occupancy)
        channel = next(self._channel_ids)
        self.channels[channel] = set()
        self._used_roots[channel] = set()
        self._open_channels.add(channel)
        return channel

    def _claim_root(self, channel: int) -> Node:
        used = self._used_roots[channel]
        phase = next(phase for phase in count() if phase not in used)
        used.add(phase)
        if len(used) == self.n_trees:
            self._open_channels.remove(channel)
        return Node(channel, self.n_trees, phase)

    def _free_node(self, node: Node) -> None:
        while node.period > self.n_trees and node.get_sibling() in self.holes[node.period]:
            self.holes[node.period].remove(node.get_sibling())
            node = node.get_parent()
        if node.period > self.n_trees:
            self.holes[node.period].add(node)
            return
        self._used_roots[node.channel].remove(node.phase)
        self._open_channels.add(node.channel)
        if not self._used_roots[node.channel]:
            self._open_channels.remove(node.channel)
            del self.channels[node.channel]
            del self._used_roots[node.channel]

    def _list_clients(self, root: Node) -> list[str]:
        return [
            client
            for client in self.channels[root.channel]
            if root.contains_node(self.client_nodes[client])
        ]

    def _compute_load(self, root: Node) -> float:
        return sum(1 / self.client_nodes[client].period for client in self._list_clients(root))

    def _move_subtree(self, source: Node, target: Node) -> None:
        """Move a subtree, its holes included, to a claimed node of the same period."""

        def translate_node(node: Node) -> Node:
            return Node(target.channel, node.period, node.phase - source.phase + target.phase)

        for client in self._list_clients(source):
            self.channels[source.channel].remove(client)
            self.channels[target.channel].add(client)
            self.client_nodes[client] = translate_node(self.client_nodes[client])
        for holes in self.holes.values():
            moved_holes = {hole for hole in holes if source.contains_node(hole)}
            holes -= moved_holes
            holes |= set(map(translate_node, moved_holes))
        self._free_node(source)
