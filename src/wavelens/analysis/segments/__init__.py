"""A long capture's timeline is analysed a segment of time at once, so that memory does not follow its length.

`cuts` decides where, `segment` shows each as a database of its own, and `shelf` keeps its arrays on disk meanwhile.
"""
