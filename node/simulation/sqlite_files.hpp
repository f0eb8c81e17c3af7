#pragma once

namespace gpubridge::testing {

/// The name of a SQLite VFS that keeps files on the `machine_disk` of the thread that opens them.
/// It has no locks and no shared memory, so a database needs the exclusive locking mode.
const char* simulated_sqlite_vfs();

} // namespace gpubridge::testing
