from tanks import Layered, Showered


class ShoweredLayers(Layered, Showered):
    """Members that differ only in `layers` get showers of their own."""
