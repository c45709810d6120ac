"""How typed values become JSON and come back. Start at `Shape`, in shapes.py.

To support a new type, write its shape, and choose that shape in building.py.
"""
