"""PySide6 behind PythonQt's rules, which are stricter in some ways and laxer in others.

A Qt property is a value and cannot be called. Nothing takes keywords or new attributes. Enums are ints.
A signal is connected by its C++ signature, and a slot's exception is swallowed: here both are recorded.
"""

import enum
import inspect
import sys
import types

from PySide6 import QtCore, QtGui, QtUiTools, QtWidgets
from slicer_module.host.faults import FAULTS

# The classes that the module may use. Each was looked up in PythonQt's wrappers; add none without that.
_CLASSES = {
    QtCore: ["QFile", "QPoint", "QRect", "QSettings", "Qt", "QTimer", "QUrl"],
    QtGui: [
        "QBrush",
        "QColor",
        "QDesktopServices",
        "QFont",
        "QKeySequence",
        "QPainter",
        "QPen",
        "QPixmap",
        "QPolygon",
        "QRegion",
        "QShortcut",
    ],
    QtWidgets: ["QCheckBox", "QFileDialog", "QHeaderView", "QTableWidgetItem", "QToolButton"],
    QtUiTools: ["QUiLoader"],
}
_CONNECTIONS = {}


def wrap(value):
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, list):
        return tuple(map(wrap, value))
    if isinstance(value, QtCore.QObject) or type(value).__module__.startswith("PySide6"):
        return Proxy(value)
    return value


def unwrap(value):
    if isinstance(value, list):
        return list(map(unwrap, value))
    return object.__getattribute__(value, "target") if isinstance(value, Proxy) else value


def _wrap_method(function):
    def call(*arguments):
        return wrap(function(*map(unwrap, arguments)))

    return call


def _find_property(target, name):
    index = target.metaObject().indexOfProperty(name) if isinstance(target, QtCore.QObject) else -1
    return target.metaObject().property(index) if index >= 0 else None


class Proxy:
    def __init__(self, target):
        object.__setattr__(self, "target", target)

    def __getattr__(self, name):
        target = self.target
        name = "objectName" if name == "name" and isinstance(target, QtCore.QObject) else name
        if _find_property(target, name):
            return wrap(target.property(name))
        if name.startswith("_") or not callable(attribute := getattr(target, name)):
            raise AttributeError(f"{type(target).__name__} has no attribute named '{name}'")
        return _wrap_method(attribute)

    def __setattr__(self, name, value):
        meta_property = _find_property(self.target, name)
        if meta_property is None or not meta_property.isWritable():
            raise AttributeError(f"'{name}' is not a writable property of {type(self.target).__name__}")
        current = self.target.property(name)
        if isinstance(current, str | bool | int) and type(value) is not type(current):
            raise AttributeError(f"Property '{name}' does not accept {value!r}")
        self.target.setProperty(name, unwrap(value))

    def __eq__(self, other):
        return self.target is unwrap(other)

    def __hash__(self):
        return id(self.target)

    def connect(self, signature, slot):
        """Pass a slot only as many of the signal's arguments as it takes, as PythonQt does."""
        target = self.target
        parameter_count = len(inspect.signature(slot).parameters)

        def call(*arguments):
            try:
                slot(*map(wrap, arguments[:parameter_count]))
            except Exception:
                sys.excepthook(*sys.exc_info())

        if signal := getattr(target, "cpp_signals", {}).get(signature):
            signal.connect(call)
            _CONNECTIONS[id(target), signature, slot] = call
        elif target.metaObject().indexOfSignal(signature) >= 0:
            argument_count = 0 if signature.endswith("()") else signature.count(",") + 1
            exact = [lambda: call(), lambda one: call(one), lambda one, two: call(one, two)][argument_count]
            getattr(target, signature.partition("(")[0]).connect(exact)
        else:
            FAULTS.append(f"{type(target).__name__} has no signal {signature}")
            return False
        return True

    def disconnect(self, signature, slot):
        self.target.cpp_signals[signature].disconnect(_CONNECTIONS.pop((id(self.target), signature, slot)))


class _Class:
    def __init__(self, cls):
        self._cls = cls

    def __call__(self, *arguments):
        return Proxy(self._cls(*map(unwrap, arguments)))

    def __getattr__(self, name):
        attribute = getattr(self._cls, name)
        return attribute if isinstance(attribute, enum.Enum) else _wrap_method(attribute)


def create_qt_module(replacements):
    """Return the module `qt`, with some classes replaced by the host's own."""
    module = types.ModuleType("qt")
    for package, names in _CLASSES.items():
        for name in names:
            setattr(module, name, _Class(replacements.get(name) or getattr(package, name)))
    return module
