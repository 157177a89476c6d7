code = explain = None
