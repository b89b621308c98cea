// The built-in rules. A user's `permit` can't undo a `forbid`, so these are the most that any caller can have.

@id("members-read")
permit (principal, action in [Action::"read", Action::"sync", Action::"propose"], resource)
when { ["peer", "guest", "observer"].contains(principal.role) };

@id("peers-and-guests-work")
permit (principal, action in Action::"work", resource)
when { ["peer", "guest"].contains(principal.role) };

@id("peers-govern-and-vote")
permit (principal in Role::"peer", action in [Action::"govern", Action::"raft"], resource);

@id("the-operator-administers")
permit (principal, action in [Action::"admin", Action::"tokens"], resource)
when { context.via == "socket" };

@id("anyone-may-ask-to-join")
permit (principal, action == Action::"join", resource);

// The bridge and the issuers' keys are off until the operator configures them.
@id("outsiders-send")
permit (principal is Outsider, action in Action::"outside", resource);

@id("only-peers-govern-and-vote")
forbid (principal, action in [Action::"govern", Action::"raft"], resource)
unless { principal.role == "peer" };

@id("observers-only-read")
forbid (principal in Role::"observer", action in Action::"work", resource)
unless { action == Action::"tokens" };

@id("strangers-only-ask-to-join")
forbid (principal in Role::"stranger", action, resource)
unless { action == Action::"join" };

@id("only-the-operator-administers")
forbid (principal, action in Action::"admin", resource)
unless { context.via == "socket" };

@id("no-administration-through-mcp")
forbid (principal, action in [Action::"govern", Action::"tokens"], resource)
when { context.via == "mcp" };

@id("attempts-do-not-govern")
forbid (principal, action in [Action::"govern", Action::"admin", Action::"tokens"], resource)
when { context.via == "attempt" };

@id("a-token-does-only-what-it-names")
forbid (principal, action, resource)
unless { context.inScope };
