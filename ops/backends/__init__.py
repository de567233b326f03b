"""The few operations that `keras.ops` lacks or makes too slow, once for each backend.

- `on_gpu()` is whether the backend computes on a GPU, and `gpu_name()` then names the card.
- `in_xla()` is whether XLA will compile the operations that follow.
- `untraced(function)` keeps `torch.compile` out of a function.
- `eager_scope()` is a context in which operations give values, even while a step is traced.
- `may_differentiate(*tensors)` is false where a gradient is impossible or unlikely.
- `host_values(x)` is `x` in NumPy, or None if reading it would wait for a device.
- `is_probability(x)` is whether a trace shows that `x` comes from a softmax or a sigmoid.
- `custom_vjp(forward, backward, tensors)` gives `forward(tensors)`, a tuple, with the gradients
  `backward(tensors, outputs, cotangents)`, which has None for each tensor that is not a float.
- `loop(count, body, state)` applies `state = body(index, state)` `count` times.
- `read(x, start, shape)` is a slice of `x`.
- `add_at(total, start, update)` adds to whole rows of `total`, which it may overwrite.
- `write_at(total, start, update)` replaces a slice of `total`, which it may overwrite.
- `add_rows(total, rows, update)` adds to `total[rows]`, where rows may repeat. It may overwrite.
- `segment_sum(values, ids, count)` is Keras' own, which on torch waits for the device.
- `exp(x)` and `masked(x, mask, fill)` may overwrite `x`, as `+=` does on torch. Eager kernels
  would otherwise spend most of their time on fresh memory.
- `add_exponentials(peak, total, x, axis)` is a step of a running log-sum-exp. It gives the new
  maximum, and the new sum of exp(· − maximum). It may overwrite `x`.
- `hide(x, rows)` sets x[rows[j], j] to −inf, for the rows that `x` has. It may overwrite.
- `product(subscripts, a, b)` is an einsum in the precision of `b`, with a float32 result that
  does not overflow where float16 would. Where the framework has no product from float16 to
  float32, which is on torch's CPU and outside XLA on TensorFlow, it widens the operands.
- `barrier(x)` is `x`, a tensor or a nest of them, but XLA moves no operation across it.
- `cross_entropy(logits, ids)` is −log softmax(logits)[id], for float32 logits and valid ids.
- `float_bits(x)` reads the bits of float32 values as int32.
- `histogram(ids, bins)` counts the int32 ids from 0 to `bins` − 1, exactly.
- `input_gradient(function, x)` is the gradient of `sum(function(x))`, itself differentiable.
- `replica()` is this replica's index and the number of replicas. `replica_sum(x)` adds `x` over
  them, with a gradient, and `replica_concatenate(x)` joins it. JAX's code sees the global batch,
  as one replica. `replica_count(model)` is their number, asked from outside a step.
- `REPLICAS_SPLIT_EVENLY` is whether all replicas surely get the same number of examples.
- `in_policy_precision(function)` keeps `torch.autocast` from lowering a function's precision.
- `is_differentiating_backward()`, in a custom backward pass, is whether torch records that
  pass for a second derivative.
- `read_rows(variable, rows)` and `write_rows(variable, rows, values)` touch only those rows.
- `run_step(model, before, step, after, arguments)` calls a Keras `step` on `before(data)`, and
  then `after` on the same. Both may assign to the variables of the model and its optimizer.
- `add_loss(layer, loss)` adds a replica's mean loss, counted once on any number of devices.
- `whole_gradients(grads)` gives the dense gradients of the global batch, and how many copies of
  them an optimizer's `apply` will add up.
- `sum_onto_first_replica(grads)` returns the replicas' summed gradients on the first replica and
  zeros on the others. An optimizer that clips before it adds up the replicas' gradients then clips
  the sum.
- `apply_once(apply, grads, variables)` calls `apply` once with the summed gradients, where it may
  branch, and then gives every replica the new values of `variables()`.
- `normal_rows(seed, rows, width, deviation)` draws a matrix with little scratch memory. On JAX a
  row's values depend only on its number in `rows`, so each device can draw its own.

`mesh` is the device mesh of `keras.distribution`. `axes()` gives the sizes of its batch axis and of
its model axes by name, and `process_count()` the processes that share it. Only JAX has a mesh, and
these further functions:

- `may_be_split(tensors)` is false where every device surely holds all of each tensor.
- `map_shards(…)` is `jax.shard_map`, with the axes that `sharding.per_device` has chosen.
- `row_sharding()` splits a matrix by its rows over all devices.
- `from_row_shares(shape, sharding, share)` makes such a matrix from each `share(start, stop)`.
- `row_blocks(x, rows, size)` yields its first `rows` in NumPy, at most `size` at a time.
- `all_finite(x)` is whether it has no NaN or infinity.
"""

import importlib

import keras

if keras.backend.backend() not in ("tensorflow", "jax", "torch"):
    raise ImportError(f"Hornwork runs on tensorflow, jax and torch, not {keras.backend.backend()}.")

native = importlib.import_module(f"{__name__}.on_{keras.backend.backend()}")
mesh = importlib.import_module(
    f"{__name__}.meshes.{'on_jax' if keras.backend.backend() == 'jax' else 'none'}"
)
