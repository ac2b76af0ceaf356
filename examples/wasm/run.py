"""Runs the WASI module that the first argument names, with this process's input and output."""

import sys

from wasmtime import Engine, Linker, Module, Store, WasiConfig

wasi = WasiConfig()
wasi.inherit_stdin()
wasi.inherit_stdout()
engine = Engine()
store = Store(engine)
store.set_wasi(wasi)
linker = Linker(engine)
linker.define_wasi()
instance = linker.instantiate(store, Module.from_file(engine, sys.argv[1]))
instance.exports(store)["_start"](store)
