"""The nodes of an analysis, by role."""

import slicer

from PcaDetection.mrml.analysis import Analysis, encode_role
from PcaDetection.mrml.identity import ORIGIN
from PcaDetection.mrml.volumes import Node


def ensure_node(analysis: Analysis, role: str, class_name: str, title: str) -> tuple[Node, bool]:
    """Return the node of `role`, creating it if it is missing, and whether it is new."""
    if node := analysis.get_node(role):
        return node, False
    node = slicer.mrmlScene.AddNewNodeByClass(class_name, f"{analysis.state.name} {title}")
    node.SetAttribute(ORIGIN, analysis.state.key)
    if analysis.t2 and node.IsA("vtkMRMLTransformableNode"):
        node.SetAndObserveTransformNodeID(analysis.t2.GetTransformNodeID())
    analysis.record.SetNodeReferenceID(encode_role(role), node.GetID())
    tree = slicer.mrmlScene.GetSubjectHierarchyNode()
    tree.CreateItem(tree.GetItemParent(tree.GetItemByDataNode(analysis.record)), node)
    return node, True


def remove_node(analysis: Analysis, role: str) -> None:
    if node := analysis.get_node(role):
        slicer.mrmlScene.RemoveNode(node)


def remove_with_dependents(node: Node) -> None:
    """Remove `node` with its subject hierarchy item, and its display and storage nodes."""
    scene = slicer.mrmlScene
    dependents: list[Node] = []
    if item_id := scene.GetSubjectHierarchyNode().GetItemByDataNode(node):
        scene.GetSubjectHierarchyNode().RemoveItem(item_id, False, False)
    if node.IsA("vtkMRMLDisplayableNode"):
        dependents += map(node.GetNthDisplayNode, range(node.GetNumberOfDisplayNodes()))
    if node.IsA("vtkMRMLStorableNode"):
        dependents += map(node.GetNthStorageNode, range(node.GetNumberOfStorageNodes()))
    for item in filter(None, (node, *dependents)):
        if scene.IsNodePresent(item):
            scene.RemoveNode(item)


def remove_analysis(analysis: Analysis) -> None:
    """Remove the nodes that were made for `analysis`. The volumes that it was made from stay."""
    record, tree = analysis.record, slicer.mrmlScene.GetSubjectHierarchyNode()
    folder = tree.GetItemParent(tree.GetItemByDataNode(record))
    roles = map(record.GetNthNodeReferenceRole, range(record.GetNumberOfNodeReferenceRoles()))
    # `encode_role` writes no hyphen, and the roles of the inputs have one.
    owned = [record.GetNodeReference(role) for role in roles if "-" not in role]
    for node in filter(None, (record, *owned)):
        remove_with_dependents(node)
    if tree.GetItemName(folder) == analysis.state.name and not tree.GetNumberOfItemChildren(folder):
        tree.RemoveItem(folder)
