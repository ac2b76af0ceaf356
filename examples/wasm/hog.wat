;; Prints a dot for each byte of its input. At the first `g` it takes 300 MB. It never ends.
(module
  (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "poll_oneoff" (func $wait (param i32 i32 i32 i32) (result i32)))
  (memory (export "memory") 1 4601)
  ;; At 0, a buffer of one byte at 16. At 8, one of one byte at 32. Counts are written to 20.
  (data (i32.const 0) "\10\00\00\00\01\00\00\00\20\00\00\00\01\00\00\00.")
  ;; At 64, a subscription to the monotonic clock, for 100 ms.
  (data (i32.const 80) "\01\00\00\00\00\00\00\00\00\e1\f5\05")
  (func (export "_start")
    (loop $next
      (i32.store (i32.const 20) (i32.const 0))
      (drop (call $read (i32.const 0) (i32.const 8) (i32.const 1) (i32.const 20)))
      (if (i32.load (i32.const 20))
        (then (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 20))))
        (else (drop (call $wait (i32.const 64) (i32.const 128) (i32.const 1) (i32.const 20)))))
      (if (i32.eq (i32.load8_u (i32.const 32)) (i32.const 0x67))
        (then
          (if (i32.gt_s (memory.grow (i32.const 4600)) (i32.const 0))
            (then (memory.fill (i32.const 65536) (i32.const 1) (i32.const 300000000))))))
      (br $next))))
