// Package queue decides who goes next. It knows no time, does no I/O and is
// not safe for concurrent use.
//
// Calls that differ in nothing but cost wait in one lane, in order of arrival.
// A lane stands in the line of the one resource that last held it up, so a
// call blocked by its own key is never in the way of another key's.
//
// A line serves the three priorities 16:4:1 by stride scheduling, the callers
// of a priority in turns, and a caller's lanes oldest call first. Only a grant
// moves those turns on. So a costly call at the head stays there until it fits,
// overtaken only by the share of other priorities: cheap calls cannot starve it.
//
// Before it is tried, a lane must reach the head of every line that has formed
// for one of its resources. That keeps it from taking the room that is being
// saved there. It passes each line once for each try, so this ends. A line keeps
// its turns for as long as a lane that has stood in it waits anywhere. So no priority
// loses its standing when the limits that bind take turns, and all lanes move from line to line.
//
// A lane stands in one line at a time. Package admit saves room for it in the
// limits whose lines it has passed, so that it finds them all free at once.
//
// Every operation is logarithmic in the number of lanes and callers, but for
// moving the pointers of one lane when a call leaves its middle.
package queue
