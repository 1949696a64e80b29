"""Headless Chromium, for the tests and benchmarks of HTML pages."""

import os
import shutil

from selenium import webdriver

_FLAGS = (
    *("headless", "no-first-run", "window-size=1400,1000"),
    *("disable-quic", "disable-background-networking", "disable-sync", "disable-component-update"),
    *(["no-sandbox"] if os.geteuid() == 0 else []),
)


def open_chromium(flags=("disable-gpu",)):
    """Return a driver, which is a context manager. ``flags`` are added to the common ones."""
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in (*_FLAGS, *flags):
        options.add_argument(f"--{flag}")
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))


def get_texts(parent, selector):
    """Return the visible text of each element under ``parent`` that matches the CSS ``selector``."""
    return [element.text for element in parent.find_elements("css selector", selector)]
