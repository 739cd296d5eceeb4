// Package admit decides which calls wait, for how long, and who goes next.
//
// A call that meets no line asks the ledger directly. Any other enters the
// waiting room. Whenever room may have come free, the room goes down the lines
// concerned and reserves for as many calls as fit. That takes no I/O. Each of
// those calls then confirms its own reservation, so on Redis they all share one
// round trip. The gate has no goroutine of its own.
//
// The parts, in the order in which a call meets them:
//
//	gate.go      the way in
//	granter.go   asks the ledger and the health checks about one call
//	room.go      the calls that wait, their deadlines and their forecasts
//	dispatch.go  serves the lines, in the order that package queue gives
//	savings.go   saves room for calls that need several limits
//	lending.go   tells how much of that room other calls may use meanwhile
//	pace.go      tells which of those limits is the slower
//	permit.go    one attempt, from its grant to its release
//	arrival.go   tells the ledger when that attempt has surely arrived
//	deferral.go  tells a caller why it must come back, and when
//	backlog.go   spreads the returns of the calls that were deferred
//
// forecast.go, preview.go, budget.go and status.go answer questions, and take nothing.
package admit
