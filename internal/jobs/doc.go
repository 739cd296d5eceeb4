// Package jobs stores calls that outlive their requests, and sends them when
// the limits have room.
//
// A job is marked as running, durably, after its limits have been granted and
// before it is sent. So a crash can leave a job unknown, but never sends it twice.
//
// A job is stored as a record (Job), a payload (its Request, and later its Result),
// and entries in a sorted index by which it is found (index.go). Jobs that wait for
// the same limits form a lane. One job's way is:
//
//  1. submit.go stores it, unless another job has its key (key.go).
//  2. sweep.go finds the lanes that have a job due, and dispatch.go starts a worker for each.
//  3. The worker (lane.go) loads the lane's oldest jobs (refill.go). Nodes that
//     share a store pick different ones (peers.go).
//  4. admit.go waits at the gate, which is the Sender's Admit, and takes one of
//     the slots that bound the attempts under way (attemptlimit.go).
//  5. attempt.go marks the job as running, sends it, and records the result.
//  6. cleanup.go deletes it once its keep is over.
//
// An operator can export results (results.go), and make an ended job wait again (retry.go).
//
// What is stored has a checksum (checksum.go), and a damaged job is set aside (damaged.go).
// repair.go rebuilds the index and the counters from the records.
package jobs
