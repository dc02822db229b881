"""Stand-ins for the widgets of Slicer and CTK that the panel's `.ui` file names."""

import vtk
from PySide6 import QtUiTools, QtWidgets
from PySide6.QtCore import Property, QEvent, Qt, Signal


def _create_property(value_type, name, default):
    return Property(
        value_type, lambda self: getattr(self, name, default), lambda self, value: setattr(self, name, value)
    )


class CollapsibleButton(QtWidgets.QWidget):
    contentsCollapsed = Signal(bool)
    _HEAD = 26

    def __init__(self, parent=None):
        super().__init__(parent)
        self._text, self._collapsed = "", False
        self._head = QtWidgets.QPushButton(self)
        self._head.setStyleSheet("text-align: left; padding-left: 6px")
        self._head.clicked.connect(lambda: self._set_collapsed(not self._collapsed))
        self.setContentsMargins(0, self._HEAD, 0, 0)

    def resizeEvent(self, event):
        self._head.setGeometry(0, 0, self.width(), self._HEAD)

    def eventFilter(self, child, event):
        """The real one goes on hiding a child that has been moved to another parent."""
        if event.type() == QEvent.Type.ShowToParent and self._collapsed and child.parent() is not self:
            child.hide()
        return False

    def _set_text(self, text):
        self._text = text
        self._set_collapsed(self._collapsed)

    def _set_collapsed(self, collapsed):
        changed, self._collapsed = collapsed != self._collapsed, collapsed
        self._head.setText(f"{'▸' if collapsed else '▾'}  {self._text}")
        self.setMinimumHeight(self._HEAD if collapsed else 0)
        self.setMaximumHeight(self._HEAD if collapsed else 16777215)
        if changed:
            self.contentsCollapsed.emit(collapsed)

    text = Property(str, lambda self: self._text, _set_text)
    collapsed = Property(bool, lambda self: self._collapsed, _set_collapsed)


class NodeComboBox(QtWidgets.QWidget):
    """Like the real one, it is a plain widget around a combo box, and follows the scene."""

    nodeChanged = Signal(object)
    nodeTypes = _create_property("QStringList", "_types", [])
    showChildNodeTypes = _create_property(bool, "_children", True)
    noneEnabled = _create_property(bool, "_none", False)
    addEnabled = _create_property(bool, "_add", True)
    removeEnabled = _create_property(bool, "_remove", True)
    selectNodeUponCreation = _create_property(bool, "_select", True)

    def __init__(self, parent=None):
        super().__init__(parent)
        self.cpp_signals = {"currentNodeChanged(vtkMRMLNode*)": self.nodeChanged}
        self._scene = self._node = None
        self._box = QtWidgets.QComboBox()
        layout = QtWidgets.QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self._box)

    def setMRMLScene(self, scene):
        self._scene = scene
        tags = [
            scene.AddObserver(scene.NodeRemovedEvent, self._on_node_removed, 10),
            scene.AddObserver(scene.EndImportEvent, lambda *_: self._rebuild()),
        ]
        self.destroyed.connect(lambda: [scene.RemoveObserver(tag) for tag in tags])
        self.setCurrentNode(None)

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def _on_node_removed(self, scene, _event, node):
        """A combo box that loses its current row moves to a neighbour. One whose row shifts signals too."""
        if node is self._node:
            self.setCurrentNode(scene.GetFirstNodeByClass(self._types[0]))
        elif self._node is not None and node.GetClassName() in self._types:
            self.nodeChanged.emit(self._node)

    def _rebuild(self):
        """The scene model ignores nodes during an import, and builds its list anew at the end."""
        self._node = None
        self.setCurrentNode(None)
        self.nodeChanged.emit(None)

    def currentNode(self):
        return self._node

    def setCurrentNode(self, node):
        if node is not None and not (node.GetClassName() in self._types and self._scene.IsNodePresent(node)):
            node = None
        changed, self._node = node is not self._node, node
        self._box.clear()
        self._box.addItem(node.GetName() if node else "None")
        if changed:
            self.nodeChanged.emit(node)


class UiLoader(QtUiTools.QUiLoader):
    _CUSTOM = (
        ("ctkCollapsibleButton", CollapsibleButton),
        ("qMRMLNodeComboBox", NodeComboBox),
        ("qMRMLWidget", QtWidgets.QWidget),
    )

    def createWidget(self, class_name, parent=None, name=""):
        if cls := dict(self._CUSTOM).get(class_name):
            widget = cls(parent)
            widget.setObjectName(name)
            return widget
        return super().createWidget(class_name, parent, name)

    def load(self, file):
        """Refuse a property that its widget lacks. Qt would take it as a dynamic one, without a word."""
        root = super().load(file)
        for widget in root.findChildren(QtWidgets.QWidget):
            unknown = [bytes(name).decode() for name in widget.dynamicPropertyNames()]
            assert not [name for name in unknown if not name.startswith("_")], (widget.objectName(), unknown)
        if isinstance(root, CollapsibleButton):
            for child in root.findChildren(
                QtWidgets.QWidget, options=Qt.FindChildOption.FindDirectChildrenOnly
            ):
                child.installEventFilter(root)
        return root
