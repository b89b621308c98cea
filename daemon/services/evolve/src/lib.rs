//! Searches for better agent files, and claims only the gains that hold on unseen tasks.
